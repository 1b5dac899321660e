"""Hands a Python process over to a fork server, before its script has imported anything.

This file is copied to `sitecustomize.py` in a folder at the front of a job's PYTHONPATH. The
process then only stands in for its fork: it lends its input and output, and ends as the fork does.
If the server cannot stand in for a fresh start, the process simply goes on by itself.
"""

import contextlib
import json
import os
import signal
import socket
import sys

SOCKET_VARIABLE = "CONVERGE_FORK_SOCKET"
# A job may have its own view of the files, or of the network. The user comes first.
NAMESPACES = ("user", "mnt", "net")


def _program() -> "list[str] | None":
    """A script or `-m MODULE` with its arguments, unless Python was started with other options."""
    words = getattr(sys, "orig_argv", [])[1:]  # Python 3.9 lacks it, and so is never forked.
    words = words[1:] if words[:1] == ["-u"] else words
    if words and "-packages/ray/" in words[0]:
        return None  # Ray follows its workers by their process ids, which a fork would not have.
    return words if words and (words[0] == "-m" or not words[0].startswith("-")) else None


def _hand_over(program: "list[str]") -> None:
    """Returns only if nothing was forked."""
    # A fork would lack any descriptor but the standard three. The listing itself opens a fourth.
    if len(os.listdir("/proc/self/fd")) > 4:  # noqa: PTH208
        return
    request = {
        "program": program,
        "prefix": os.path.realpath(sys.prefix),
        "executable": sys.executable,
        "path": sys.path,
        "cwd": os.getcwd(),  # noqa: PTH109
        "env": dict(os.environ),
    }
    with socket.socket(socket.AF_UNIX) as server, server.makefile() as replies:
        server.connect(os.environ[SOCKET_VARIABLE])
        spaces = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in NAMESPACES]
        try:
            socket.send_fds(server, [b"\n"], [0, 1, 2, *spaces])
        finally:
            for descriptor in spaces:
                os.close(descriptor)
        server.sendall(json.dumps(request).encode() + b"\n")
        if refusal := json.loads(replies.readline())["refusal"]:
            print(f"converge: Python starts afresh, since {refusal}.", file=sys.stderr)
            return
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: server.shutdown(socket.SHUT_WR))
        status = -signal.SIGKILL
        with contextlib.suppress(OSError, ValueError):  # The server was killed, and the fork too.
            status = int(replies.readline())
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "sitecustomize":
    here = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if words := _program():
        with contextlib.suppress(OSError, ValueError, KeyError):
            _hand_over(words)
    # Python would have found another `sitecustomize` without this one, such as the probe's.
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours
