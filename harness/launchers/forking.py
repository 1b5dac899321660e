"""Starts short CPU runs as forks of a process that has already imported the trainer's libraries.

Importing torch and transformers costs several times as much as a few steps of a tiny model. Each
job is still launched and supervised as usual, with its own folder, environment and processes. Only
its Python processes are swapped for forks, by `node/fork_client.py` and `node/fork_server.py`.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path

from harness.launchers.base import Job
from harness.launchers.local import LocalLauncher
from harness.launchers.node import fork_client
from harness.launchers.node.fork_server import PER_RUN_VARIABLE

# Each holds about half a gigabyte. The oldest makes room for a further one.
MAX_SERVERS = 4
_SERVE = (
    f"import sys; sys.path[:] = [{str(Path(__file__).parents[2])!r}, *filter(None, sys.path)]; "
    "from harness.launchers.node.fork_server import main; del sys.path[0]; main()"
)


class ForkingLauncher(LocalLauncher):
    """Close it to end its servers."""

    def __init__(self) -> None:
        super().__init__()
        self._preloads: dict[str, tuple[Sequence[str], Sequence[str]]] = {}
        self._servers: dict[object, tuple[subprocess.Popen[bytes], Path]] = {}
        self._folder = Path(tempfile.mkdtemp(prefix="converge-"))  # Only this user can enter it.
        shutil.copy(fork_client.__file__, self._folder / "sitecustomize.py")

    def preload(self, recipe: str, python: Sequence[str], modules: Sequence[str]) -> None:
        """Has the recipe's jobs forked from `python`, once that has imported the modules."""
        # Every torch optimizer imports this when it is made, which takes longer than torch itself.
        self._preloads[recipe] = python, [*modules, *["torch._dynamo"] * ("torch" in modules)]

    def submit(self, job: Job) -> str:
        # CUDA cannot be used after a fork, and Ray starts its workers in a way of its own.
        can_fork = sys.platform == "linux" and not (job.gpus or job.drives_ray)
        if can_fork and job.name in self._preloads:
            with contextlib.suppress(OSError):  # It starts afresh, and reports its own faults.
                job = self._forked(job)
        return super().submit(job)

    def close(self) -> None:
        for key in list(self._servers):
            self._end(key)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _end(self, key: object) -> None:
        """Its forks go on, since each is tied only to its own job."""
        server, _ = self._servers.pop(key)
        server.kill()
        server.wait()

    def _forked(self, job: Job) -> Job:
        python, wanted = self._preloads[job.name]
        path = job.env.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
        own_folders = [*filter(None, path.split(os.pathsep)), str(job.cwd)]
        # Code under test is imported by each run, from its own tree.
        modules = [name for name in wanted if not _is_in(name.partition(".")[0], own_folders)]
        per_run = [name for name, value in job.env.items() if str(job.run_dir) in value]
        shared = {
            name: value
            for name, value in (os.environ | job.env).items()
            if name not in (*per_run, "PYTHONPATH") and not name.startswith("CONVERGE_")
        }
        key = (*python, *modules, *sorted(shared.items()))
        if key not in self._servers:
            if len(self._servers) == MAX_SERVERS:
                self._end(next(iter(self._servers)))
            self._servers[key] = self._serve(python, modules, shared, job.cwd)
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self._folder), path])),
            fork_client.SOCKET_VARIABLE: str(self._servers[key][1]),
            PER_RUN_VARIABLE: " ".join(per_run),
        }
        return replace(job, env=job.env | variables)

    def _serve(
        self, python: Sequence[str], modules: list[str], env: dict[str, str], cwd: Path
    ) -> tuple[subprocess.Popen[bytes], Path]:
        """The socket listens at once, so the first jobs wait on it while the server imports."""
        address = self._folder / os.urandom(4).hex()
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(address))
            listener.listen()
            server = subprocess.Popen(
                [*python, "-c", _SERVE, str(os.getpid()), *modules],
                env=env,
                cwd=cwd,
                stdin=listener.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return server, address


def _is_in(package: str, folders: list[str]) -> bool:
    spec = PathFinder.find_spec(package, folders)
    return bool(spec and spec.origin)
