"""Runs `python ARGUMENTS`, resuming from the newest whole checkpoint in FOLDER if there is one.

    python resume.py FOLDER ARGUMENTS...

TRL must be told which checkpoint to load, yet every segment of a run has the same command.
This file is copied into the run folder, since the trainer's Python may not have the harness.
"""

import json
import os
import sys
from pathlib import Path


def newest_checkpoint(folder: Path) -> Path | None:
    steps = {}
    # The state is written after the weights and the optimizer, so a half-saved folder lacks it.
    for state in folder.glob("checkpoint-*/trainer_state.json"):
        try:
            steps[state.parent] = json.loads(state.read_bytes())["global_step"]
        except (ValueError, KeyError):
            continue
    return max(steps, key=steps.__getitem__, default=None)


if __name__ == "__main__":
    checkpoint = newest_checkpoint(Path(sys.argv[1]))
    resume = [] if checkpoint is None else ["--resume_from_checkpoint", str(checkpoint)]
    os.execv(sys.executable, [sys.executable, *sys.argv[2:], *resume])
