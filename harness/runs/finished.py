"""Exits with 0 if a run has logged its last step. A chain of segments asks this between two."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from check_metrics import SourceError
from check_metrics.schedule import Schedule
from harness.runs.source import MetricsSource


def finished_command(
    metrics: Path, format: str | None, step_key: str | None, schedule: Schedule
) -> list[str]:
    question = json.dumps([str(metrics), format, step_key, asdict(schedule)])
    return [sys.executable, "-P", "-m", "harness.runs.finished", question]


def ask_if_finished(source: MetricsSource) -> list[str]:
    question = json.dumps(asdict(source), default=str)
    return [sys.executable, "-P", "-m", "harness.runs.finished", question]


def _is_finished(question: str) -> bool:
    fields = json.loads(question)
    if isinstance(fields, list):
        path, format, step_key, given = fields
        try:
            return (
                Schedule(**given).shortfall(
                    MetricsSource(Path("/"), Path(path), format, step_key).read()
                )
                is None
            )
        except (SourceError, ValueError):
            return False
    run_dir, path = Path(fields.pop("run_dir")), Path(fields.pop("path"))
    schedule = Schedule(**fields.pop("schedule"))
    try:
        history = MetricsSource(run_dir, path, **fields, schedule=schedule).read()
    except SourceError:
        return False
    return schedule.shortfall(history) is None


if __name__ == "__main__":
    sys.exit(0 if _is_finished(sys.argv[1]) else 1)
