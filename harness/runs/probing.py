"""Puts the probe into a job, and reads back what it logged."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from check_metrics import History
from harness import probe
from harness.launchers.base import Job
from harness.probe.converge_probe import log

PREFIX = "probe/"
_CODE, _LOGS = "probe-code", "probe"
_RAY_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_INITIAL = ("initial_weights", "initial_weight_norm")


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
    # The size of the metrics file at each optimizer step. It stays 0 if the metrics are a folder.
    logged_bytes: dict[int, int] = field(default_factory=dict)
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


@dataclass
class _Stint:
    """The steps that one optimizer object took."""

    process: dict[str, Any]
    about: dict[str, Any]
    steps: list[dict[str, Any]] = field(default_factory=list)

    def follows(self, earlier: "_Stint") -> bool:
        """Whether it replaced the other, in the same process or in a later launch."""
        ended: float = earlier.steps[-1]["time"]
        if self.process is earlier.process:
            return bool(self.about["created"] >= ended)
        is_relaunched = self.process["launch"] != earlier.process["launch"]
        return bool(is_relaunched and self.process["started"] >= ended)


def read_probe(run_dir: Path) -> ProbeLog:
    executed: dict[str, set[int]] = {}
    stints: list[_Stint] = []
    problems = set()
    paths = sorted((run_dir / _LOGS).glob("*.jsonl"))
    for path in paths:
        process: dict[str, Any] = {}
        own: dict[int, _Stint] = {}
        for record in _records(path):
            if "format_version" in record:
                process = process or record
            elif "file" in record:
                lines = executed.setdefault(record["file"], set())
                lines.update([record["line"]] if "line" in record else [])
            elif "problem" in record:
                problems.add(record["problem"])
            elif "step" not in record:
                own[record["optimizer"]] = _Stint(process, record)
            elif record["optimizer"] in own:
                own[record["optimizer"]].steps.append(record)
        stints += [stint for stint in own.values() if stint.steps and process]
    metrics: dict[str, dict[int, float]] = defaultdict(dict)
    logged_bytes: dict[int, int] = {}
    for suffix, chain in _named_chains(stints).items():
        for name in _INITIAL:
            metrics[f"{PREFIX}{name}{suffix}"][1] = chain[0].about[name]
        for number, record in enumerate(_joined(chain), 1):
            logged_bytes.setdefault(number, record["logged"])
            for name, value in record["step"].items():
                metrics[f"{PREFIX}{name}{suffix}"][number] = value
    return ProbeLog(
        History(metrics),
        {name: lines for name, lines in executed.items() if lines} if paths else None,
        frozenset(executed),
        logged_bytes,
        tuple(sorted(problems)),
    )


def _records(path: Path) -> Iterator[dict[str, Any]]:
    for line in path.read_bytes().splitlines():
        try:
            yield json.loads(line)
        except ValueError:  # The process was killed as it wrote.
            continue


def _named_chains(stints: list[_Stint]) -> dict[str, list[_Stint]]:
    """Each optimizer's stints, by the suffix of its metrics. The largest is `optimizer1`."""
    by_rank: dict[int, list[list[_Stint]]] = defaultdict(list)
    for stint in sorted(stints, key=lambda stint: stint.steps[0]["time"]):
        chains = by_rank[stint.about["rank"]]
        open_ended = [
            chain
            for chain in chains
            if chain[-1].about["elements"] == stint.about["elements"] and stint.follows(chain[-1])
        ]
        if open_ended:
            resumed = (chain for chain in open_ended if _resumed_at(chain[-1].steps, stint))
            next(resumed, open_ended[0]).append(stint)
        else:
            chains.append([stint])
    named = {}
    for rank, chains in sorted(by_rank.items()):
        for number, chain in enumerate(sorted(chains, key=_order), 1):
            optimizer = f"/optimizer{number}" if len(chains) > 1 else ""
            named[optimizer + (f"/rank{rank}" if len(by_rank) > 1 else "")] = chain
    return named


def _order(chain: list[_Stint]) -> tuple[float, ...]:
    """By what was trained, and coarsely, so that neither start order nor rounding matters."""
    about, first = chain[0].about, chain[0].steps[0]["step"]
    sizes = about["initial_weight_norm"], first.get("grad_norm", 0.0), first["lr"]
    return -about["elements"], *(float(f"{size:.4g}") for size in sizes), *sizes


def _resumed_at(steps: list[dict[str, Any]], stint: _Stint) -> int:
    """How many of the steps led to the weights that the stint began with, or 0."""
    weights = stint.about["initial_weights"]
    found = (n for n in range(len(steps), 0, -1) if steps[n - 1]["step"].get("weights") == weights)
    return next(found, 0)


def _joined(chain: list[_Stint]) -> list[dict[str, Any]]:
    """A launch that went back to a checkpoint, or to the start, replaces the steps after it."""
    steps: list[dict[str, Any]] = []
    for stint in chain:
        is_relaunched = stint.process is not chain[0].process
        if kept := _resumed_at(steps, stint):
            del steps[kept:]
        elif is_relaunched and stint.about["initial_weights"] == chain[0].about["initial_weights"]:
            steps.clear()
        steps += stint.steps
    return steps
