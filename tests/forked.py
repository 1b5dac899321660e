"""Runs `python -m MODULE` in a fork of a process that has imported the harness already.

Most of a short command's time goes on imports. A fork is still a process of its own, with its own
folder, environment, signals and exit status. Tests of start-up itself use `subprocess`.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_LIBRARIES = ("alembic.command", "pandas", "pytest", "scipy.special", "sqlalchemy.dialects.sqlite")
# Scripts, and modules that are slow to import and seldom needed.
_LEFT_OUT = ("__main__", "trainer", "probe", "github", "migrations", "services", "pytest_plugin")
_idle = []


def run(module, arguments, cwd=".", env=os.environ, prelude=None):
    """`prelude` is code that stands in for what PYTHONPATH would add, such as a sitecustomize."""
    words, cwd = [module, *map(str, arguments)], Path(cwd).resolve()
    if prelude is None and _read_at_start(env) != _AT_START:
        command = [sys.executable, "-m", *words]
        return subprocess.run(
            command, cwd=cwd, env=env, capture_output=True, text=True, timeout=240
        )
    try:
        server = _idle.pop()
    except IndexError:
        server = _start_server()
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [str(Path(scratch, name)) for name in ("stdout", "stderr")]
        print(
            json.dumps([words, str(cwd), dict(env), outputs, prelude]),
            file=server.stdin,
            flush=True,
        )
        child = int(server.stdout.readline())
        limit = threading.Timer(240, os.kill, (child, signal.SIGKILL))
        limit.start()
        try:
            status = int(server.stdout.readline())
        finally:
            limit.cancel()
        _idle.append(server)
        return subprocess.CompletedProcess(words, status, *(Path(p).read_text() for p in outputs))


def _read_at_start(env):
    """The variables that Python reads as it starts, which a fork cannot take up."""
    return {name: env[name] for name in env if name.startswith(("PYTHON", "LANG", "LC_", "TZ"))}


_ENVIRONMENT = dict(os.environ)
_AT_START = _read_at_start(_ENVIRONMENT)


def _start_server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-P", __file__], cwd="/", env=_ENVIRONMENT, **pipes)
    atexit.register(server.communicate)
    return server


def _import_all(name):
    package = importlib.import_module(name)
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if found.name not in _LEFT_OUT:
            _import_all(f"{name}.{found.name}")


def _serve():
    """Returns only in a fork, with what that is to run."""
    for name in _LIBRARIES:
        importlib.import_module(name)
    _import_all("check_metrics")
    _import_all("harness")
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def _become(words, cwd, env, outputs, prelude):
    for descriptor, path in enumerate([os.devnull, *outputs]):
        opened = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        os.dup2(opened, descriptor)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv, sys.orig_argv[1:], sys.path[:0] = words, words, [cwd]
    exec(prelude or "", {})
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _become(*_serve())
