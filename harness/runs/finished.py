"""Exits with 0 if a run has logged its last step. A chain of segments asks this between two."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from check_metrics import SourceError, load
from check_metrics.schedule import Schedule


def finished_command(
    metrics: Path, format: str | None, step_key: str | None, schedule: Schedule
) -> list[str]:
    question = json.dumps([str(metrics), format, step_key, asdict(schedule)])
    return [sys.executable, "-P", "-m", "harness.runs.finished", question]


def _is_finished(question: str) -> bool:
    metrics, format, step_key, schedule = json.loads(question)
    try:
        history = load(metrics, format=format, step_key=step_key)
    except SourceError:
        return False
    return Schedule(**schedule).shortfall(history) is None


if __name__ == "__main__":
    sys.exit(0 if _is_finished(sys.argv[1]) else 1)
