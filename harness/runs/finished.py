"""Exits with 0 if a run has logged its last step.

Slurm runs this between segments, to see whether another is needed.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from check_metrics import SourceError
from check_metrics.schedule import Schedule
from harness.runs.source import MetricsSource


def ask_if_finished(source: MetricsSource) -> list[str]:
    question = json.dumps(asdict(source), default=str)
    return [sys.executable, "-P", "-m", "harness.runs.finished", question]


def _is_finished(question: str) -> bool:
    fields = json.loads(question)
    run_dir, path = Path(fields.pop("run_dir")), Path(fields.pop("path"))
    schedule = Schedule(**fields.pop("schedule"))
    try:
        history = MetricsSource(run_dir, path, **fields, schedule=schedule).read()
    except SourceError:
        return False
    return schedule.shortfall(history) is None


if __name__ == "__main__":
    sys.exit(0 if _is_finished(sys.argv[1]) else 1)
