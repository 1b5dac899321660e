"""Runs `verify` on TRL before and after past fixes, and `compare` on the fix itself.

Usage: verify_trl_history.py TRL [--set first|second] [--only COMMIT]... [--all-rows] [--compare]
                                 [--python VERSION=PROGRAM]...
TRL is a clone of huggingface/trl, which is left as it is. Commits of 2025 need the transformers of
their day: give a Python for each of 4.51 and 4.55, or they are skipped.

A fix counts as found if a cell fails on its parent and passes on it. Every control is run, under
the plain recipe and under the features that a model labelled from the diff, before anything ran.
--all-rows runs the whole grid, which can only find more.
"""

import argparse
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from check_metrics import ConvergeError
from check_metrics.english import some
from harness import yaml_files
from harness.execution.session import Session
from harness.git import git
from harness.launchers.forking import ForkingLauncher
from harness.recipe.project import Project
from harness.reports.verification_wording import cell_name
from harness.runs.comparison import Comparison
from harness.runs.verification import EFFECT, PLAIN, Verification
from harness.tools.compare.comparing import compare
from harness.tools.compare.request import Request
from harness.tools.verify.verifying import VerifyRequest, verify

RECIPE = Path(__file__).parents[1] / "recipes/trl"
NOW = "now"
# A fix, the transformers that it runs with, and the features that bear on it.
FIRST = [  # Several controls were written with these in view.
    ("7c1fa85ad", NOW, "mask_truncated_completions"),
    ("1c7c7f988", NOW, "unscorable"),
    ("c1f6f24e1", NOW),
    ("eff92425d", NOW, "reward_weights"),
    ("c86be21b8", "4.55"),
    ("4db63af98", "4.55"),
    ("3bfa981bd", "4.55", "top_entropy_quantile"),
    ("35702ce37", "4.55"),
    ("5d914a412", "4.55", "top_entropy_quantile"),
    ("5787f3bf6", "4.55", "beta"),
    ("508d551db", "4.55"),
    ("97085539a", "4.55"),
    ("6a6d4345c", "4.55"),
    ("34fa6b9af", "4.55"),
    ("13fa8402a", "4.51", "beta"),
    ("39e96394a", "4.51"),
    ("5b586da3c", "4.51", "epsilon"),
    ("293b62095", "4.51"),
    ("bbdd6db17", "4.51"),
    ("d14f7f3eb", "4.51"),
]
SECOND = [  # All others that a model found, with the features frozen and out of its sight.
    ("c24964d0a", NOW, "instruct"),
    ("276173236", NOW, "instruct"),
    ("4890abf0a", NOW, "instruct"),
    ("5bb083cf8", NOW, "instruct"),
    ("ebdfe826f", NOW, "instruct"),
    ("7eebb294a", NOW, "environment"),
    ("8b082bb2d", "4.55", "instruct"),
    ("1bd2a52ec", "4.55", "environment", "num_iterations"),  # The second was added later.
    ("22b386a95", "4.55", "instruct"),
    ("8918c9836", "4.55", "instruct"),
    ("b0889d218", "4.55", "instruct"),
    ("39efa8aff", "4.55", "second_reward"),
    ("5a2b04a69", "4.55"),
    ("b674989f1", "4.55", "max_prompt_length"),
    ("32df09358", "4.55", "steps_per_generation"),
    ("844a9c665", "4.51", "instruct"),
    ("674bb75f5", "4.51", "one_group"),
]
SETS = {"first": FIRST, "second": SECOND}
OLD_FLAGS = {
    "gradient_accumulation_steps": 1,  # For a while, TRL's default was 8 batches of prompts.
    # transformers 4 has other names for these two.
    "activation_checkpointing": None,
    "gradient_checkpointing": False,
    "logging_dir": "{{ run_dir }}/logs",
}


def prepare(checkout: Path, work: Path, pythons: dict[str, str]) -> Project:
    clone = work / "trl"
    if not clone.exists():
        git(work, "clone", "--quiet", "--shared", str(checkout), str(clone))
    (clone / ".git/info/exclude").write_text("/recipes/\n/.converge/\n")
    recipes = clone / "recipes"
    recipes.mkdir(exist_ok=True)
    shutil.copy2(RECIPE / "copy_digits.py", recipes)
    shutil.copy2(RECIPE / "trl-cpu.yaml", recipes / "_trl.yaml")
    for version, python in pythons.items():
        params = {"python": [python], "flags": {} if version == NOW else OLD_FLAGS}
        if not (path := recipes / f"trl-{version}.yaml").exists():
            path.write_text(yaml_files.to_text({"extends": "_trl.yaml", "params": params}))
    return Project(clone)


def kept(session: Session, name: str, result: Verification | Comparison) -> None:
    (session.project.root.parent / f"{name}.json").write_text(result.model_dump_json(indent=1))


def verified(session: Session, fix: tuple[str, ...], all_rows: bool) -> list[str]:
    """The cells that the fix mends: those that failed, and those that showed nothing."""
    commit, version, *features = fix
    templates = [session.project.catalog.one(f"trl-{version}")]
    rows = [] if all_rows else [PLAIN, *features]
    (before,) = verify(session, templates, VerifyRequest(rows, commit=f"{commit}~"))
    kept(session, f"{commit}~", before)
    red = {(c.feature or PLAIN, c.control or EFFECT): c for c in before.cells if c.status != "pass"}
    if not red:
        return ["", "", "0"]
    rows, controls = ([*dict.fromkeys(names)] for names in zip(*red, strict=True))
    (after,) = verify(session, templates, VerifyRequest(rows, controls, commit=commit))
    kept(session, commit, after)
    held = {(c.feature or PLAIN, c.control or EFFECT) for c in after.cells if c.status == "pass"}
    mended = [
        some([cell_name(c) for key, c in red.items() if key in held and c.status == status] or [""])
        for status in ("fail", "incomplete")
    ]
    return [*mended, str(len(red.keys() - held))]


def compared(session: Session, fix: tuple[str, ...]) -> str:
    commit, version, *_ = fix
    templates = [session.project.catalog.one(f"trl-{version}")]
    (found,) = compare(session, templates, Request(f"{commit}~", commit, steps=4))
    kept(session, f"{commit}-compared", found)
    reached = f"{'yes' if found.change_ran else 'no'}, {found.finding}"
    return reached + (f" with {found.feature}" if found.feature else "")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("checkout", type=Path, nargs="?")
    parser.add_argument("--only", action="append", default=[])
    parser.add_argument("--set", choices=SETS, default="second")
    parser.add_argument("--all-rows", action="store_true")
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--python", action="append", default=[])
    parser.add_argument("--work", type=Path, help="keeps the runs, and each result's JSON")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    if options.checkout is None:
        print("Skipped: it needs a clone of huggingface/trl.")
        return
    pythons = {NOW: sys.executable} | dict(given.split("=", 1) for given in options.python)
    with tempfile.TemporaryDirectory() as scratch, closing(ForkingLauncher()) as launcher:
        work = (options.work or Path(scratch)).resolve()
        work.mkdir(exist_ok=True)
        project = prepare(options.checkout.resolve(), work, pythons)
        # One launcher for all, so that the libraries are imported once for each Python.
        session = Session(project, launcher, trigger="compare", at_once=options.jobs)
        print("| Fix | Subject | Failed, then held | Incomplete, then held | Still red | Reached |")
        print("|---|---|---|---|---|---|")
        for fix in SETS[options.set]:
            if fix[1] in pythons and (not options.only or fix[0] in options.only):
                cells = [fix[0], git(project.root, "log", "-1", "--format=%s", fix[0])]
                try:
                    cells += verified(session, fix, options.all_rows)
                except ConvergeError as error:
                    cells += ["", "", f"not run: {error!s:.80}"]
                cells.append(compared(session, fix) if options.compare else "not run")
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
