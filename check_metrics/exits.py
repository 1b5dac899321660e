"""How a command ends when it reaches no verdict. Exit status 1 is kept for a check that failed."""

import errno
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from check_metrics.errors import ConvergeError, UnfinishedError
from check_metrics.terminal import escaped
from check_metrics.verdict import EXIT_CODES, EXIT_INVALID

_EXIT_CLOSED_PIPE = 128 + signal.SIGPIPE
_REMEDIES = {
    errno.ENOSPC: "Free some space on that disk",
    errno.EDQUOT: "Free some space, or raise the quota",
    errno.EACCES: "Check the permissions",
    errno.EROFS: "Use a folder that can be written",
    errno.EMFILE: "Raise the limit with `ulimit -n`",
}


def exit_status_of(program: str, command: Callable[[], int]) -> int:
    """Runs a command. Left alone, Python, Typer and Rich would each exit with 1 after an error."""
    try:
        try:
            return command()
        finally:
            sys.stdout.flush()  # Output that cannot be written is an error like any other.
    except BrokenPipeError:
        message, status = "", _EXIT_CLOSED_PIPE
    except SystemExit as ending:
        if not isinstance(ending.__context__, BrokenPipeError):
            raise
        message, status = "", _EXIT_CLOSED_PIPE
    except ConvergeError as error:
        is_unfinished = isinstance(error, UnfinishedError)
        message, status = str(error), EXIT_CODES["incomplete"] if is_unfinished else EXIT_INVALID
    except OSError as error:
        message, status = _described(error), EXIT_CODES["incomplete"]
    except Exception:
        import traceback

        message = f"This is a bug in convergence-harness.\n{traceback.format_exc().rstrip()}"
        status = os.EX_SOFTWARE
    _write_last(sys.stdout, "")
    _write_last(sys.stderr, message and escaped(f"{program}: {message}\n"))
    return status


def _described(error: OSError) -> str:
    cause = (error.strerror or str(error) or type(error).__name__).rstrip(".")
    place = f": {error.filename2 or error.filename}" if error.filename else ""
    remedy = _REMEDIES.get(error.errno or 0, "Mend that")
    return f"{cause}{place}. {remedy}, then repeat the command."


def _write_last(stream: TextIO, text: str) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except OSError:
        # Python would try this stream again as it exits, and then replace our status.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
