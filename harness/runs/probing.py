"""Puts the probe into a job, and reads back what it logged."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from harness import probe
from harness.launchers.base import Job
from harness.probe.converge_probe import log
from harness.runs.optimizer_log import read_tensors
from harness.runs.tensors import Tensors
from harness.runs.trace import CodeSeen

_CODE, _LOGS = "probe-code", "probe"
_RAY_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


@dataclass(frozen=True)
class ProbeSettings:
    nudge: int = 0  # 1, 2 and so on pick a fixed pattern of ulps; 0 leaves the run as it is
    # The files of the tree whose lines are followed, each with the lines whose parts are too.
    followed: Mapping[str, Sequence[int]] = field(default_factory=dict)
    sees_tensors: bool = True
    sees_code: bool = True
    in_float32: bool = False  # with autocast switched off
    # By rank, step and call: the tokens that the run takes in place of those that it draws.
    draws: Mapping[int, Sequence[Sequence[Sequence[int]]]] = field(default_factory=dict)


@dataclass(frozen=True)
class ProbeLog:
    tensors: Tensors
    code: CodeSeen | None  # None if the probe ran in no process of the trainer
    problems: tuple[str, ...] = ()  # what the probe could not measure, in sentences
    ticks: Sequence[Sequence[dict[str, Any]]] = ()  # by process, for `read_usage`


def probe_files(settings: ProbeSettings | None = None) -> dict[str, str]:
    """What the probe needs in the run folder, by path."""
    followed = json.dumps(dict(settings.followed) if settings else {})
    draws = json.dumps(dict(settings.draws) if settings else {}, separators=(",", ":"))
    return _source() | {
        f"{_CODE}/{log.FOLLOWED_FILE}": followed,
        f"{_CODE}/{log.DRAWS_FILE}": draws,
    }


@cache
def _source() -> dict[str, str]:
    source = Path(probe.__file__).parent
    paths = [source / "sitecustomize.py", *sorted(source.glob("converge_probe/*.py"))]
    return {f"{_CODE}/{path.relative_to(source)}": path.read_text("utf-8") for path in paths}


def probed(job: Job, settings: ProbeSettings, roots: Sequence[Path] = ()) -> Job:
    """The job with the probe on. `probe_files(settings)` must be in its run folder when it starts.

    `roots` are the copies of the side's tree, the one that it trains in first.
    """
    variables = {
        log.LOGS_VARIABLE: str(job.run_dir / _LOGS),
        log.METRICS_VARIABLE: str(job.metrics or ""),
        log.NUDGE_VARIABLE: str(settings.nudge),
        log.FLOAT32_VARIABLE: "1" * settings.in_float32,
        log.TENSORS_VARIABLE: "1" * settings.sees_tensors,
        # With the slash, a launcher that moves the tree recognises the path inside other text.
        log.ROOTS_VARIABLE: "\n".join(f"{root}/" for root in roots if settings.sees_code),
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
    records = [record for records in processes for record in records]

    def all_of(key: str) -> frozenset[str]:
        return frozenset(record[key] for record in records if key in record)

    lines, repeated, spans = (defaultdict[str, set[Any]](set) for _ in range(3))
    for record in records:
        if "line" in record:
            (lines if record["count"] == 1 else repeated)[record["file"]].add(record["line"])
        elif "span" in record:
            spans[record["file"]].add(tuple(record["span"]))
    code = CodeSeen(
        all_of("file"),
        lines,
        repeated,
        spans,
        loaded_outside=all_of("loaded"),
        read_outside=all_of("read"),
        written_outside=all_of("wrote"),
        sites=all_of("site"),
    )
    problems = tuple(sorted(all_of("problem")))
    try:
        tensors = read_tensors(run_dir / _LOGS, processes)
    except (OSError, ValueError) as error:
        tensors, problems = Tensors(), (*problems, f"The probe's samples were lost ({error}).")
    ticks = [[record for record in own if "tick" in record] for own in processes]
    return ProbeLog(tensors, code if processes else None, problems, ticks)


def _records(path: Path) -> Iterator[dict[str, Any]]:
    for line in path.read_bytes().splitlines():
        try:
            yield json.loads(line)
        except ValueError:  # The process was killed as it wrote.
            continue
