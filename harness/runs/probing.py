"""Puts the probe into a job, and reads back what it logged."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from check_metrics import History
from harness import probe
from harness.launchers.base import Job
from harness.probe.converge_probe import log
from harness.runs.optimizer_log import optimizer_history

_CODE, _LOGS = "probe-code", "probe"
_RAY_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


@dataclass(frozen=True)
class ProbeSettings:
    nudge: int = 0  # 1, 2 and so on pick a fixed pattern of ulps; 0 leaves the run as it is
    root: Path | None = None  # the source tree, if the files that run are to be recorded
    lines_of: tuple[str, ...] = ()  # relative to `root`


@dataclass(frozen=True)
class ProbeLog:
    """The steps of `history` count optimizer steps from 1."""

    history: History
    executed: dict[str, set[int]] | None  # None if the probe ran in no process of the trainer
    files: frozenset[str] = frozenset()  # of the tree, imported or run
    problems: tuple[str, ...] = ()  # what the probe could not measure, in sentences


def probe_files() -> dict[str, str]:
    """The probe's source, by its path in the run folder."""
    source = Path(probe.__file__).parent
    paths = [source / "sitecustomize.py", *sorted(source.glob("converge_probe/*.py"))]
    return {f"{_CODE}/{path.relative_to(source)}": path.read_text("utf-8") for path in paths}


def probed(job: Job, settings: ProbeSettings) -> Job:
    """The job with the probe on. `probe_files()` must be in its run folder when it starts."""
    traceable = [name for name in settings.lines_of if Path(name).suffix in (".py", "")]
    variables = {
        log.LOGS_VARIABLE: str(job.run_dir / _LOGS),
        log.METRICS_VARIABLE: str(job.metrics or ""),
        log.NUDGE_VARIABLE: str(settings.nudge),
        # With the slash, a launcher that moves the tree recognises the path inside other text.
        log.ROOT_VARIABLE: f"{settings.root}/" if settings.root else "",
        log.LINES_VARIABLE: "\n".join(traceable),
    }

    def added_to(env: dict[str, str], inherited: str | None) -> dict[str, str]:
        entries = [str(job.run_dir / _CODE), env.get("PYTHONPATH", inherited)]
        return env | variables | {"PYTHONPATH": os.pathsep.join(filter(None, entries))}

    env = added_to(job.env, os.environ.get("PYTHONPATH"))
    if job.drives_ray:  # The workers of a running cluster inherit nothing from the driver.
        config = json.loads(job.env.get(_RAY_CONFIG, "{}"))
        runtime = config.setdefault("runtime_env", {})
        runtime["env_vars"] = added_to(runtime.get("env_vars", {}), job.env.get("PYTHONPATH"))
        env[_RAY_CONFIG] = json.dumps(config, ensure_ascii=False)
    files, outputs = [*job.files, *probe_files()], [*job.outputs, _LOGS]
    return replace(job, env=env, files=(*dict.fromkeys(files),), outputs=(*dict.fromkeys(outputs),))


def process_logs(run_dir: Path) -> list[list[dict[str, Any]]]:
    """The records of each process that the probe ran in, its header first."""
    logs = (list(_records(path)) for path in sorted((run_dir / _LOGS).glob("*.jsonl")))
    return [records for records in logs if records and "format_version" in records[0]]


def read_probe(run_dir: Path) -> ProbeLog:
    processes = process_logs(run_dir)
    executed: dict[str, set[int]] = {}
    problems = set()
    for record in (record for records in processes for record in records):
        if "file" in record:
            lines = executed.setdefault(record["file"], set())
            lines.update([record["line"]] if "line" in record else [])
        elif "problem" in record:
            problems.add(record["problem"])
    return ProbeLog(
        optimizer_history(processes),
        {name: lines for name, lines in executed.items() if lines} if processes else None,
        frozenset(executed),
        tuple(sorted(problems)),
    )


def _records(path: Path) -> Iterator[dict[str, Any]]:
    for line in path.read_bytes().splitlines():
        try:
            yield json.loads(line)
        except ValueError:  # The process was killed as it wrote.
            continue
