"""Sends one run to W&B. It is a process of its own, so that a client that hangs can be ended.

It reads the run as JSON from standard input, and prints {"url"}, {"folder"} or {"error"} last.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

# The client writes these into every row itself.
_RESERVED = ("_step", "_runtime", "_timestamp")


def send(request: dict[str, Any]) -> dict[str, str]:
    import wandb

    rows: dict[int, dict[str, float]] = defaultdict(dict)
    lone_numbers = {}
    for metric, logged in request["history"].items():
        if not isinstance(logged, dict):
            lone_numbers[metric] = float(logged)
        elif metric not in _RESERVED:
            for step, value in logged.items():
                rows[int(step)][metric] = float(value)
    # The id is the run's own, so a second try goes on with the first and makes no twin.
    run = wandb.init(**request["init"], resume="allow")
    if run.disabled:
        return {"error": "WANDB_MODE is disabled"}
    for step in sorted(rows):
        run.log(rows[step], step=step, commit=True)
    run.summary.update(lone_numbers | request["summary"])
    where = {"folder": str(Path(run.dir).parent)} if run.offline else {"url": run.url or ""}
    run.finish(exit_code=request["exit_code"])
    return where


def main() -> None:
    try:
        answer = send(json.load(sys.stdin))
    except Exception as error:
        answer = {"error": " ".join(str(error).split())[:300] or type(error).__name__}
    print(f"\n{json.dumps(answer)}", flush=True)


if __name__ == "__main__":
    main()
