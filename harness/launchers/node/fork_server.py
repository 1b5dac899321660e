"""Imports a trainer's libraries once, and forks a process for each program that it is handed.

Usage: fork_server HARNESS_PID MODULE...
Its standard input is the listening socket. It never runs a trainer's own code, so every fork
starts from the same state, and nothing that one does can reach another.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import importlib
import inspect
import io
import json
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import weakref
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NoReturn

from harness.launchers.node.fork_client import NAMESPACES
from harness.launchers.node.processes import Descendants, send_signal

PER_RUN_VARIABLE = "CONVERGE_FORK_PER_RUN"  # names of variables that differ for each run
# Our supervisor, a shell or torchrun sets these, and no library reads them as it is imported.
_LATE_VARIABLES = (
    *("PYTHONPATH", "PWD", "OLDPWD", "SHLVL", "_", "RANK", "WORLD_SIZE"),
    *("TORCH_NCCL_ASYNC_ERROR_HANDLING", "RAY_TMPDIR"),
)
_LATE_PREFIXES = ("CONVERGE_", "TORCHELASTIC_", "MASTER_", "LOCAL_", "GROUP_", "ROLE_")


class _Server:
    def __init__(self, modules: list[str]) -> None:
        self._env, self._path = dict(os.environ), set(sys.path)
        self._prefix = os.path.realpath(sys.prefix)
        gc.disable()
        for name in modules:
            with contextlib.suppress(Exception):  # A run that needs it will report the fault.
                importlib.import_module(name)
        # torchrun often calls `inspect.stack`, which searches all modules for each of these files.
        inspect.modulesbyfile |= {__file__: __name__, "<string>": "", "<frozen runpy>": "runpy"}
        gc.freeze()  # Otherwise the collector would copy every page into every fork.
        gc.enable()
        self._set_by_imports = dict(os.environ.items() - self._env.items())
        self._packages = {name.partition(".")[0] for name in sys.modules} - {"sitecustomize"}

    def attend(self, client: socket.socket) -> None:
        """Runs in a fork of its own, which sees that the program never outlives its client."""
        _, descriptors, _, _ = socket.recv_fds(client, 1, 3 + len(NAMESPACES))
        with client.makefile() as lines:
            request = json.loads(lines.readline())
        refusal = _join(descriptors[3:]) or self._refusal(request)
        client.sendall(json.dumps({"refusal": refusal}).encode() + b"\n")
        if refusal:
            return
        descendants = Descendants()
        if not (pid := os.fork()):
            client.close()
            self._become(request, descriptors[:3])
        woken, waker = socket.socketpair()
        waker.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(waker.fileno())
        try:
            while descendants.alive() and pid not in descendants.exit_codes:
                ready = select.select([client, woken], [], [], 1)[0]
                if client in ready:
                    break
                if ready:
                    woken.recv(4096)
        finally:
            descendants.end()
        client.sendall(b"%d\n" % descendants.exit_codes[pid])

    def _refusal(self, request: dict[str, Any]) -> str | None:
        """Why a fresh process might have imported something else than the server has."""
        env = request["env"]
        if request["prefix"] != self._prefix:
            return "it is another interpreter"
        late = {*_LATE_VARIABLES, *env.get(PER_RUN_VARIABLE, "").split()}
        for name, _ in sorted(env.items() ^ self._env.items()):
            is_from_imports = name in env and env[name] == self._set_by_imports.get(name)
            if not (name in late or name.startswith(_LATE_PREFIXES) or is_from_imports):
                return f"the job changed {name}"
        for entry in {_first_path(request), *request["path"]} - self._path:
            folder = Path(request["cwd"], entry)
            names = {path.name.partition(".")[0] for path in folder.glob("*")}
            for name in sorted(names & self._packages - {"__main__"}):
                if (spec := PathFinder.find_spec(name, [str(folder)])) and spec.origin:
                    return f"{folder} has its own {name}"
        return None

    def _become(self, request: dict[str, Any], descriptors: list[int]) -> NoReturn:
        os.setsid()
        for number, descriptor in enumerate(descriptors):
            os.dup2(descriptor, number)
            os.close(descriptor)
        status = 1
        try:
            os.chdir(request["cwd"])
            os.environ.clear()
            os.environ.update(self._set_by_imports | request["env"])
            tempfile.tempdir = None
            _reseed()
            _run(request)
            status = 0
        except SystemExit as ending:
            if ending.code is None or isinstance(ending.code, int):
                status = ending.code or 0
            else:
                print(ending.code, file=sys.stderr)
        except BaseException as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
                frames = frames.tb_next
            sys.excepthook(type(error), error.with_traceback(frames), frames)
        finally:
            _exit(status)


def _join(namespaces: list[int]) -> str | None:
    """Enters those of the client's namespaces that are not ours. Says why, if it cannot."""
    for name, descriptor in zip(NAMESPACES, namespaces, strict=True):
        is_ours = os.fstat(descriptor).st_ino == Path("/proc/self/ns", name).stat().st_ino
        if not is_ours and ctypes.CDLL(None).setns(descriptor, 0):
            return f"a fork cannot enter the job's {name} namespace"
        os.close(descriptor)
    return None


def _first_path(request: dict[str, Any]) -> str:
    """What Python puts at the front of `sys.path`."""
    script, cwd = request["program"][0], Path(request["cwd"])
    return str(cwd if script == "-m" else (cwd / script).resolve().parent)


def _reseed() -> None:
    """A trainer that forgets to seed must not repeat only because its runs were forked."""
    if random := sys.modules.get("numpy.random"):
        random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _run(request: dict[str, Any]) -> None:
    program = request["program"]
    sys.path[:] = request["path"]
    sys.executable = request["executable"]
    sys.argv, sys.orig_argv = program, [sys.executable, *program]
    sys.modules.pop("sitecustomize", None)
    with contextlib.suppress(ImportError):
        importlib.import_module("sitecustomize")
    sys.path.insert(0, _first_path(request))
    if program[0] == "-m":
        sys.argv = program[1:]
        runpy.run_module(program[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program[0], run_name="__main__")


def _exit(status: int) -> NoReturn:
    """Ends as Python does, but for taking the libraries apart, which costs most of a second."""
    try:
        vars(threading)["_shutdown"]()
        atexit._run_exitfuncs()
        # Frozen objects are not listed, so these are only the files that the program opened.
        files = [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]
        for file in (*files, sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                file.flush()
    finally:
        os._exit(status % 256)


def main() -> None:
    harness, *modules = sys.argv[1:]
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # The reference trainer is part of the harness, and a fork must import its own tree's.
    for name in [name for name in sys.modules if name.partition(".")[0] == "harness"]:
        del sys.modules[name]
    server = _Server(modules)
    # What the imports made is shared by all forks, so none may take it apart as it exits.
    for finalizer in list(vars(weakref.finalize)["_registry"]):
        finalizer.atexit = False
    sys.stdout.flush()
    while send_signal(int(harness), 0):
        # Waiting for the forks adds their CPU time to ours, so that `time` tells the truth.
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not select.select([listener], [], [], 1)[0]:
            continue
        with listener.accept()[0] as client:
            if not os.fork():
                try:
                    listener.close()
                    server.attend(client)
                finally:
                    os._exit(0)
    os._exit(0)
