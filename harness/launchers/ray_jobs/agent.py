"""The entrypoint of a Ray job: runs the trainer, enforces its timeout, and reports back.

This file's text is sent with the job, so it uses only the standard library of Python 3.9.
It reports in lines of JSON on its output, since the job's log is the one way back that Ray offers.
"""

from __future__ import annotations

import base64
import contextlib
import ctypes
import hashlib
import json
import os
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path
from typing import Any

PREFIX = "converge-report-v1 "
GRACE_SECONDS = 3.0
_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_WEIGHTS = (".pt", ".pth", ".bin", ".safetensors", ".distcp", ".ckpt", ".npy", ".npz", ".pkl")
_PR_SET_CHILD_SUBREAPER = 36


def encoded(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()


def decoded(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def report(**fields: Any) -> None:
    print(PREFIX + json.dumps(fields), flush=True)


class Sender:
    """Reports what is new in some files and folders of the run."""

    def __init__(self, run_dir: Path, watched: list[str]) -> None:
        self._run_dir, self._watched = run_dir, watched
        self._sent: dict[str, tuple[int, int, str]] = {}

    def send(self) -> dict[str, str]:
        """The digest of each file, as it has been sent."""
        digests = {}
        for top in (self._run_dir / name for name in self._watched):
            for path in [top, *sorted(top.rglob("*"))]:
                if path.is_file() and not path.is_symlink() and path.suffix not in _WEIGHTS:
                    name = str(path.relative_to(self._run_dir))
                    with contextlib.suppress(FileNotFoundError):
                        digests[name] = self._send_file(path, name)
        return digests

    def _send_file(self, path: Path, name: str) -> str:
        size, changed, digest = self._sent.get(name, (0, 0, ""))
        status = path.stat()
        if (status.st_size, status.st_mtime_ns) == (size, changed):
            return digest
        content = path.read_bytes()
        offset = size if hashlib.sha256(content[:size]).hexdigest() == digest else 0
        report(file=name, offset=offset, data=encoded(content[offset:]))
        digest = hashlib.sha256(content).hexdigest()
        self._sent[name] = (len(content), status.st_mtime_ns, digest)
        return digest


def localised(job: dict[str, Any]) -> dict[str, Any]:
    """The job, with the caller's paths replaced by ours. Ray starts us in the uploaded folder."""
    run_dir, here = job["scratch"], str(Path.cwd())

    def moved(text: str) -> str:
        if text == job["python"]:
            return sys.executable
        if text == job["cwd"]:
            return here
        pieces = text.split(job["run_dir"])
        return str(run_dir).join(piece.replace(job["cwd"] + "/", here + "/") for piece in pieces)

    Path(run_dir).mkdir(parents=True, exist_ok=True)
    for name, text in job["files"].items():
        Path(run_dir, name).parent.mkdir(parents=True, exist_ok=True)
        Path(run_dir, name).write_text(moved(text), encoding="utf-8")
    env = {name: moved(value) for name, value in job["env"].items()}
    # The uploaded code comes first, ahead of any copy that the cluster has at the caller's path.
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [here, env.get("PYTHONPATH")]))
    command = [moved(word) for word in job["command"]]
    return {**job, "command": command, "env": env, "cwd": here, "run_dir": run_dir}


def environment(job: dict[str, Any]) -> dict[str, str]:
    env = {**os.environ, **job["env"]}
    if not job["drives_ray"]:
        # Its GPUs are reserved already. If it starts a Ray, that must be one of its own.
        return {name: env[name] for name in env.keys() - {_JOB_CONFIG, "RAY_ADDRESS"}}
    # Ray's settings tie the driver to this job, and the stack's carry variables to the workers.
    config = json.loads(os.environ.get(_JOB_CONFIG, "{}"))
    wanted = json.loads(job["env"].get(_JOB_CONFIG, "{}")).get("runtime_env", {})
    runtime = config.setdefault("runtime_env", {})
    runtime["env_vars"] = {**runtime.get("env_vars", {}), **wanted.get("env_vars", {})}
    return {**env, _JOB_CONFIG: json.dumps(config), "RAY_ADDRESS": os.environ["RAY_ADDRESS"]}


def end_descendants() -> None:
    """Orphans become our children, so ending our children until none is left ends them all."""
    deadline, asked = time.monotonic() + GRACE_SECONDS, set()
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with contextlib.suppress(OSError, IndexError):
                    pid, parent = int(stat.parent.name), stat.read_bytes().rpartition(b")")[2]
                    is_late = time.monotonic() > deadline
                    if int(parent.split()[1]) == os.getpid() and (is_late or pid not in asked):
                        os.kill(pid, signal.SIGKILL if is_late else signal.SIGTERM)
                        asked.add(pid)
            time.sleep(0.05)


def supervise(job: dict[str, Any], sender: Sender) -> dict[str, Any]:
    signalled: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signalled.append(number))
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # Ray blocks SIGINT in its workers, and the trainer would inherit that.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    with Path(job["run_dir"], job["log"]).open("ab") as log:
        child = subprocess.Popen(
            job["command"],
            cwd=job["cwd"],
            env=environment(job),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    started = reported = time.monotonic()
    ending = "exit"
    while child.poll() is None and not signalled:
        now = time.monotonic()
        if job["timeout"] and now - started > job["timeout"]:
            ending = "timeout"
            break
        if now - reported > job["interval"]:
            sender.send()
            report(seconds=now - started)
            reported = time.monotonic()
        time.sleep(0.1)
    seconds = time.monotonic() - started
    end_descendants()
    ending = "cancelled" if signalled else ending
    return {"ending": ending, "code": child.returncode, "seconds": seconds}


def main(job: dict[str, Any]) -> int:
    digests = {}
    try:
        if job["scratch"]:
            job = localised(job)
        elif not Path(job["run_dir"]).is_dir():
            raise OSError(0, "the cluster cannot see it, so turn ray.shared off", job["run_dir"])
        sender = Sender(Path(job["run_dir"]), job["watched"] if job["scratch"] else [])
        report(output=str(Path(job["run_dir"], job["log"])))
        record = supervise(job, sender)
        digests = sender.send()
    except OSError as error:
        end_descendants()
        record = {"ending": "not_started", "detail": f"{error.filename}: {error.strerror}"}
    report(record=record, digests=digests)
    return 0 if (record["ending"], record.get("code")) == ("exit", 0) else 1


if __name__ == "__main__":
    sys.exit(main(json.loads(decoded(sys.argv[2]))))
