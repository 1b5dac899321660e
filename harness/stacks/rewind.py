"""Runs `python ARGUMENTS`, after dropping a newest checkpoint whose step was never logged.

    python rewind.py CHECKPOINTS LOGS METRIC ARGUMENTS...

verl, SkyRL and NeMo-RL save a step before they log it, and the first two evaluate in between.
A segment that is killed there would resume after the step, and leave it out of the log for good.
This file is copied into the run folder, since the trainer's Python may not have the harness.
"""

import os
import re
import shutil
import sys
from pathlib import Path

_STEP_FOLDER = re.compile(r"(?:global_)?step_(\d+)")
# verl keeps the folder of an old checkpoint when it deletes the weights in it.
_WEIGHTS = ("actor", "policy")
_POINTERS = ("latest_checkpointed_iteration.txt", "latest_ckpt_global_step.txt")


def last_logged_step(logs: Path, metric: str) -> int:
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    steps = (
        event.step
        for path in logs.rglob("events.out.tfevents.*")
        for event in LegacyEventFileLoader(str(path)).Load()
        if any(value.tag == metric for value in event.summary.value)
    )
    return max(steps, default=0)


def rewind(checkpoints: Path, logs: Path, metric: str) -> str | None:
    """Says what it did, if a checkpoint was ahead of the log."""
    saved = {
        int(found[1]): folder
        for folder in checkpoints.glob("*")
        if (found := _STEP_FOLDER.fullmatch(folder.name))
        and any((folder / name).exists() for name in _WEIGHTS)
    }
    if not saved or max(saved) <= (logged := last_logged_step(logs, metric)):
        return None
    problem = f"Step {max(saved)} was saved, but the log ends at step {logged}."
    earlier = max((step for step in saved if step <= logged), default=None)
    if earlier is None:
        return f"{problem} No earlier checkpoint is left to redo it from. Keep two or more."
    for name in _POINTERS:
        if (checkpoints / name).exists():
            (checkpoints / name).write_text(str(earlier))
    for step, folder in saved.items():
        if step > earlier:
            shutil.rmtree(folder)
    return f"{problem} Resuming from step {earlier}."


if __name__ == "__main__":
    if note := rewind(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]):
        print(f"converge: {note}", flush=True)
    os.execv(sys.executable, [sys.executable, *sys.argv[4:]])
