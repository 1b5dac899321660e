"""What the probe adds to a run's CPU time, on one core. The target is 2 to 3% of a step.

Usage: probe_cost.py NANOGPT [CASE]...    NANOGPT is a checkout with its character data prepared.

Within one run, the probe is on for every other step, so a busy machine slows both alike. A second
run does the same for the trace function that follows lines before Python 3.12.
"""

import json
import multiprocessing
import os
import runpy
import statistics
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from probe_nudge import Trainer, train_nanogpt, train_toy
from torch.optim.optimizer import register_optimizer_step_post_hook

from harness.probe.converge_probe import clipping, lines, optimizers
from harness.probe.converge_probe.log import ProcessLog
from harness.recipe.project import Project
from harness.runs.plan import plan_run

ROOT = Path(__file__).parents[1]
STEPS = 60


def extra_time(train: Trainer, followed: Path | None) -> float:
    """The median ratio of a step with the probe, or with `followed` traced, to its neighbours."""

    def child() -> None:
        torch.set_num_threads(1)
        log, ends = ProcessLog(Path(folder, "probe")), []
        # The probe stands aside while torch builds a graph, so that serves as its switch.
        for module in (clipping, optimizers):
            module.is_building_graph = lambda _: bool(followed) or len(ends) % 2 == 0
        optimizers.OptimizerHooks(torch, log, None, 0).install()
        if followed:
            lines.follow(str(followed.parent), [followed.name], log)
        tracer = sys.gettrace()

        def on_step(*_: object) -> None:
            ends.append(time.process_time())
            sys.settrace(tracer if len(ends) % 2 else None)

        register_optimizer_step_post_hook(on_step)
        with Path(os.devnull).open("w") as sys.stdout:
            train(Path(folder))
        Path(folder, "ends.json").write_text(json.dumps(ends[-STEPS:]))

    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        ends = json.loads(Path(folder, "ends.json").read_text())
    took = [after - before for before, after in pairwise(ends)]
    return (
        statistics.median(
            2 * took[i] / (took[i - 1] + took[i + 1]) for i in range(2, len(took) - 1, 2)
        )
        - 1
    )


def train_trl(folder: Path) -> None:
    project = Project(ROOT)
    command = plan_run(project.catalog.one("trl-cpu"), project, 0, folder).job.command
    script = next(word for word in command if word.endswith("copy_digits.py"))
    sys.argv = [*command[command.index(script) :], "--max_steps", str(STEPS), "--report_to", "none"]
    runpy.run_path(script, run_name="__main__")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    cases = {
        "nanoGPT": partial(train_nanogpt, Path(sys.argv[1]).resolve(), [], steps=STEPS),
        "gsm8k-cpu": partial(train_toy, "gsm8k-cpu", {}, steps=STEPS),
        "trl-cpu": train_trl,
    }
    for name in sys.argv[2:] or cases:
        probe, traced = (
            extra_time(cases[name], followed)
            for followed in (None, ROOT / "harness/trainer/loop.py")
        )
        print(f"{name:10} probe {probe:+.1%}   following lines {traced:+.1%}", flush=True)


if __name__ == "__main__":
    main()
