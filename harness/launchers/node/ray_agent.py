"""The entrypoint of a Ray job: runs the trainer, enforces its timeout, and reports back.

It reports in lines of JSON on its output, since the job's log is the one way back that Ray offers.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import os
import re
import sys
import time
import zlib
from pathlib import Path
from typing import Any

from harness.launchers.node.supervisor import Orders, Supervisor

PREFIX = "converge-report-v1 "
MAX_LOGS = 50
LOG_BYTES = 2**20  # the end of each log but the trainer's own
_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_WEIGHTS = (".pt", ".pth", ".bin", ".safetensors", ".distcp", ".ckpt", ".npy", ".npz", ".pkl")


def encoded(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()


def decoded(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def report(**fields: Any) -> None:
    print(PREFIX + json.dumps(fields), flush=True)


def with_paths_replaced(text: str, replacements: dict[str, str]) -> str:
    """Replaces whole paths, and leading folders of longer ones, wherever they stand in the text."""
    choices = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    whole = rf"(?:(?<![\w.])|(?<=^-\w))(?:{choices})(?![\w.-])"
    return re.sub(whole, lambda old: replacements[old[0]], text)


class Sender:
    """Reports what is new in some files and folders of the run."""

    def __init__(self, run_dir: Path, watched: list[str]) -> None:
        self._run_dir, self._watched = run_dir, watched
        self._sent: dict[str, tuple[int, int, str]] = {}

    def send(self) -> dict[str, str]:
        """The digest of each file, as it has been sent."""
        files = self._files(self._watched)
        return self._send_all([name for name in files if not name.endswith(_WEIGHTS)])

    def send_last(self, outputs: list[str], given: list[str]) -> dict[str, str]:
        """Adds the job's other outputs, and the end of other logs, such as a server's."""
        digests = self.send()
        digests |= self._send_all([name for name in self._files(outputs) if name not in given])
        logs = [name for name in self._files(["."]) if name.endswith(".log")]
        logs = sorted(set(logs) - digests.keys(), key=lambda name: (name.count("/"), name))
        for name in logs[:MAX_LOGS]:
            with contextlib.suppress(OSError), (self._run_dir / name).open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - LOG_BYTES, 0))
                content = file.read(LOG_BYTES)
                report(file=name, offset=0, data=encoded(content))
                digests[name] = hashlib.sha256(content).hexdigest()
        return digests

    def _files(self, tops: list[str]) -> list[str]:
        return [
            str(path.relative_to(self._run_dir))
            for top in (self._run_dir / name for name in tops)
            for path in [top, *sorted(top.rglob("*"))]
            if path.is_file() and not path.is_symlink()
        ]

    def _send_all(self, names: list[str]) -> dict[str, str]:
        digests = {}
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                digests[name] = self._send_file(self._run_dir / name, name)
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
    ours = {job["cwd"]: here, job["run_dir"]: run_dir, job["python"]: sys.executable}

    def moved(text: str) -> str:
        return with_paths_replaced(text, ours)

    Path(run_dir).mkdir(parents=True, exist_ok=True)
    for name, text in job["files"].items():
        Path(run_dir, name).parent.mkdir(parents=True, exist_ok=True)
        Path(run_dir, name).write_text(moved(text), encoding="utf-8")
    env = {name: moved(value) for name, value in job["env"].items()}
    # The uploaded code comes ahead of any copy that the cluster has at the caller's path.
    entries = [entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
    if here not in entries:
        entries.insert(sum(entry.startswith(run_dir) for entry in entries[:1]), here)
    env["PYTHONPATH"] = os.pathsep.join(entries)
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


class ReportingSupervisor(Supervisor):
    def __init__(self, job: dict[str, Any], sender: Sender) -> None:
        log = str(Path(job["run_dir"], job["log"]))
        metrics = job["metrics"] and str(Path(job["run_dir"], job["metrics"]))
        super().__init__(Orders(log, metrics, job["timeout"], job["gpus"]))
        self._sender, self._interval = sender, job["interval"]
        self._reported = time.monotonic()

    def while_running(self, seconds: float) -> None:
        if time.monotonic() - self._reported > self._interval:
            self._sender.send()
            report(seconds=seconds)
            self._reported = time.monotonic()


def main() -> int:
    job, digests = json.loads(decoded(sys.argv[2])), {}
    try:
        if job["scratch"]:
            job = localised(job)
        elif not Path(job["run_dir"]).is_dir():
            raise OSError(0, "the cluster cannot see it, so turn ray.shared off", job["run_dir"])
        watched = [name for name in (job["log"], job["metrics"]) if name and job["scratch"]]
        sender = Sender(Path(job["run_dir"]), watched)
        report(output=str(Path(job["run_dir"], job["log"])))
        record = ReportingSupervisor(job, sender).run(job["command"], environment(job), job["cwd"])
        if job["scratch"]:
            digests = sender.send_last(job["outputs"], list(job["files"]))
    except OSError as error:
        record = {"ending": "not_started", "detail": f"{error.filename}: {error.strerror}"}
    report(record=record, digests=digests)
    return 0 if (record["ending"], record.get("code")) == ("exit", 0) else 1
