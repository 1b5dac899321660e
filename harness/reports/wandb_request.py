"""What W&B is told of a run: its curves, its config and its verdict."""

from pathlib import Path
from typing import Any

from check_metrics import History
from harness import yaml_files
from harness.errors import BadValue
from harness.runs.folder import RECIPE_FILE
from harness.runs.record import RunRecord
from harness.secrets import MASK, mask_data

_PROVENANCE = {"id", "recipe", "seed", "attempt", "trigger", "hardware", "commit", "branch"}
# The longest that W&B takes.
_MAX_NAME = 128


def request_for(record: RunRecord, history: History, run_dir: Path) -> dict[str, Any]:
    checks = [
        {key: check.to_dict()[key] for key in ("check", "status", "value", "margin", "advisory")}
        for check in record.checks
    ]
    lines = [f"{check.status}: {check.check} {check.message}".strip() for check in record.checks]
    return {
        "init": {
            "id": record.id,
            "name": f"{record.started:%Y-%m-%d}-seed{record.seed}",
            "group": record.recipe[:_MAX_NAME],
            "job_type": record.trigger,
            "tags": [record.status, *["rerun"] * bool(record.attempt)],
            "notes": "\n".join([*record.problems, *lines]),
            "config": _recipe_in(run_dir) | {"converge": record.model_dump(include=_PROVENANCE)},
        },
        "summary": {
            "converge/status": record.status,
            "converge/checks": checks,
            "converge/problems": record.problems,
            "converge/seconds": record.seconds,
            "converge/gpu_hours": record.gpu_hours,
        },
        "exit_code": int(record.status != "pass"),
        "history": history.to_dict(),
    }


def _recipe_in(run_dir: Path) -> dict[str, Any]:
    try:
        recipe = dict(yaml_files.read_mapping(run_dir / RECIPE_FILE))
    except BadValue:
        return {}
    if isinstance(variables := recipe.get("env"), dict):
        recipe["env"] = dict.fromkeys(variables, MASK)
    return {str(key): mask_data(value, name=str(key)) for key, value in recipe.items()}
