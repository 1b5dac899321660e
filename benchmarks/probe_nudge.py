"""How far real changes of rounding move a run, and bugs too, as multiples of the nudge's effect.

Usage: probe_nudge.py NANOGPT [CASE]...    NANOGPT is a checkout with its character data prepared.

A change is a metric's difference from the base, relative to the norm. The envelope at a step is the
largest change that two nudged runs have shown up to there. The table gives each patch's largest
ratio to the envelope in 12 steps.
"""

import json
import multiprocessing
import os
import runpy
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from operator import truediv
from pathlib import Path

import probe_nanogpt_patches as nanogpt
import torch
import torch._dynamo  # An optimizer imports it, so do that once and not in every child.

from check_metrics import History
from harness.probe.converge_probe import log, start
from harness.recipe.project import Project
from harness.runs.optimizer_log import PREFIX
from harness.runs.plan import plan_run
from harness.runs.probing import read_probe

STEPS = 12
SCALES = {
    "grad_norm_before_clip": "grad_norm_before_clip",
    "grad_norm": "grad_norm",
    "grad_projection": "grad_norm",
    "update_norm": "update_norm",
    "update_projection": "update_norm",
}
_CONTEXT = "nullcontext() if device_type == 'cpu' else"
PRECISIONS: dict[str, nanogpt.Patch] = {
    "float32": [],
    "autocast": [("train.py", _CONTEXT, "torch.autocast('cpu') if True else")],
    "bfloat16": [("train.py", "model.to(device)", "model.to(torch.bfloat16)")],
}
Trainer = Callable[[Path], None]


def probed_run(train: Trainer, nudge: int = 0) -> History:
    """In a forked child, which saves importing torch for each run."""

    def child() -> None:
        os.environ.update({log.LOGS_VARIABLE: f"{folder}/probe", log.NUDGE_VARIABLE: str(nudge)})
        torch.set_num_threads(1)
        start.start()
        with Path(os.devnull).open("w") as sys.stdout:
            train(Path(folder))

    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        found = read_probe(Path(folder))
    if process.exitcode or found.problems:
        sys.exit(f"A run failed. {' '.join(found.problems)}")
    return found.history


def changes(base: History, other: History, name: str) -> list[float]:
    before, after, scale = base[PREFIX + name], other[PREFIX + name], base[PREFIX + SCALES[name]]
    return [abs(after[step] - before[step]) / scale[step] for step in range(1, STEPS + 1)]


def report(title: str, train: Trainer, variants: dict[str, Trainer]) -> None:
    base = probed_run(train)
    *nudged, third = (probed_run(train, nudge) for nudge in (1, 2, 3))
    envelopes = {
        name: list(accumulate(map(max, *(changes(base, run, name) for run in nudged)), max))
        for name in SCALES
    }

    def row(label: str, cells: Iterable[str]) -> None:
        print(f"{label:30}" + "".join(f"{cell:>22}" for cell in cells), flush=True)

    def ratio(run: History, name: str) -> str:
        if PREFIX + name not in run:
            return "not logged"
        return f"{max(map(truediv, changes(base, run, name), envelopes[name])):.3g}"

    row(f"\n{title:30}", SCALES)
    row("envelope, first and last step", (f"{e[0]:.0e} {e[-1]:.0e}" for e in envelopes.values()))
    row("a third nudge", (ratio(third, name) for name in SCALES))
    for label, variant in variants.items():
        run = probed_run(variant)
        row(label, (ratio(run, name) for name in SCALES))


def train_nanogpt(checkout: Path, patch: nanogpt.Patch, folder: Path, steps: int = STEPS) -> None:
    tree = nanogpt.copy_of(checkout, folder / "tree")
    nanogpt.apply(patch, tree)
    os.chdir(tree)
    sys.path.insert(0, str(tree))
    sys.argv = ["train.py", *nanogpt.SETTINGS, f"--max_iters={steps - 1}"]
    runpy.run_path("train.py", run_name="__main__")


def train_toy(
    name: str, settings: dict[str, dict[str, object]], folder: Path, steps: int = STEPS
) -> None:
    from harness.trainer.config import TrainerConfig
    from harness.trainer.loop import train

    project = Project(Path(__file__).parents[1])
    plan = plan_run(project.catalog.one(name), project, 0, folder)
    config = json.loads(plan.invocation.files["trainer.json"]) | {"max_steps": steps}
    for block, values in settings.items():
        config[block] = config.get(block, {}) | values
    train(TrainerConfig.model_validate_json(json.dumps(config)))


def with_unfused_attention(train: Trainer, folder: Path) -> None:
    """Only once learning starts, since the warm start stands for a checkpoint."""
    from harness.trainer.learning.learner import AdamWLearner

    learn = AdamWLearner.learn

    def unfused(*arguments: object) -> object:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return learn(*arguments)

    AdamWLearner.learn = unfused
    train(folder)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    checkout = Path(sys.argv[1]).resolve()
    patches = nanogpt.HARMLESS | {f"bug: {name}": patch for name, patch in nanogpt.BUGS.items()}
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("CONVERGE_CACHE_DIR", cache)
        for case in sys.argv[2:] or [*PRECISIONS, "gsm8k-cpu", "clevr-cpu"]:
            if case in PRECISIONS:
                run = partial(train_nanogpt, checkout)
                variants = {n: partial(run, PRECISIONS[case] + p) for n, p in patches.items()}
                report(f"nanoGPT in {case}", partial(run, PRECISIONS[case]), variants)
                continue
            __import__("harness.trainer.loop")
            toy = partial(train_toy, case, {})
            variants = {
                f"{count} micro-batches": partial(
                    train_toy, case, {"train": {"accumulation_steps": count}}
                )
                for count in (2, 3, 7)
            }
            report(
                case, toy, variants | {"unfused attention": partial(with_unfused_attention, toy)}
            )


if __name__ == "__main__":
    main()
