"""Runs a script or a module, and ends its `Trainer` after STEPS steps as if they were the last.

    python stop.py STEPS SCRIPT|-m MODULE ARGUMENTS...

`--max_steps` also sets the length of the learning-rate schedule, so it cannot shorten a run
without changing it. This file is copied into the run folder, like resume.py.
"""

import copy
import runpy
import sys
from pathlib import Path
from typing import Any


def stop_after(steps: int) -> None:
    from transformers import DefaultFlowCallback

    decide = DefaultFlowCallback.on_step_end

    def on_step_end(self: Any, args: Any, state: Any, control: Any, **more: Any) -> Any:
        shortened = copy.copy(state)
        shortened.max_steps = min(state.max_steps, steps)
        return decide(self, args, shortened, control, **more)

    DefaultFlowCallback.on_step_end = on_step_end  # type: ignore[method-assign]


if __name__ == "__main__":
    _, steps, *sys.argv = sys.argv
    is_module = sys.argv[0] == "-m"
    sys.path[0] = str(Path.cwd() if is_module else Path(sys.argv[0]).resolve().parent)
    stop_after(int(steps))
    if is_module:
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
