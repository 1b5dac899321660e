"""What Ctrl-C, and our own death, do to work that is under way."""

import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from harness.launchers.node.processes import Tripwire


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Puts off Ctrl-C for the length of a step that must not be left half done."""
    # Not by a signal mask, which the trainer would inherit.
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    for number in handlers:
        signal.signal(number, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def run_tied(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> int:
    """Runs a command that is interrupted if we are, or if we are killed. Returns its exit status.

    An interrupt lets another call of the harness cancel its jobs and write their records.
    """
    child = subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        start_new_session=True,  # so that it hears of Ctrl-C once, from us
        # A shell's background job ignores SIGINT, and the child would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with closing(Tripwire(child.pid, signal.SIGINT)):
        try:
            return child.wait()
        except KeyboardInterrupt:
            child.send_signal(signal.SIGINT)
            child.wait()
            raise
