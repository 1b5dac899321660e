"""Runs `verify` on TRL before and after each of 20 fixes, and `compare` on the fix itself.

Usage: verify_trl_history.py TRL [--only COMMIT]... [--all-cells] [--quick]
                          [--python VERSION=PROGRAM]...
TRL is a clone of huggingface/trl, which is left as it is. Commits of 2025 need the transformers of
their day: give a Python for each of 4.51 and 4.55, or they are skipped.

The fixes were chosen by title once the features were frozen, among those that need neither vLLM,
Liger, PEFT, DeepSpeed nor pictures. Without --all-cells, only the cells that bear on a fix are run.
Those were model-labelled from its diff, before anything ran. --quick leaves out `compare`, and
the fix itself where its parent passed.
"""

import argparse
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from check_metrics import ConvergeError
from harness import yaml_files
from harness.execution.session import Session
from harness.git import git
from harness.launchers.forking import ForkingLauncher
from harness.recipe.project import Project
from harness.runs.verification import Verification
from harness.tools.compare.comparing import compare
from harness.tools.compare.request import Request
from harness.tools.verify.verifying import VerifyRequest, verify

RECIPE = Path(__file__).parents[1] / "recipes/trl"
NOW = "now"
# A fix, the transformers that it runs with, and the feature and the control that bear on it.
FIXES = [
    ("7c1fa85ad", NOW, "mask_truncated_completions", "accumulated"),
    ("1c7c7f988", NOW, "unscorable", "accumulated"),
    ("c1f6f24e1", NOW, "plain", "two_ranks"),
    ("eff92425d", NOW, "reward_weights", "effect"),
    ("c86be21b8", "4.55", "plain", "sampler_logprobs"),
    ("4db63af98", "4.55", "plain", "padded"),
    ("3bfa981bd", "4.55", "top_entropy_quantile", "two_ranks"),
    ("35702ce37", "4.55", "plain", "generated_in_halves"),
    ("5d914a412", "4.55", "top_entropy_quantile", "two_ranks"),
    ("5787f3bf6", "4.55", "beta", "accumulated"),
    ("508d551db", "4.55", "plain", "generated_in_halves"),
    ("97085539a", "4.55", "plain", "accumulated"),
    ("6a6d4345c", "4.55", "plain", "two_ranks"),
    ("34fa6b9af", "4.55", "plain", "sampler_logprobs"),
    ("13fa8402a", "4.51", "beta", "effect"),
    ("39e96394a", "4.51", "plain", "accumulated"),
    ("5b586da3c", "4.51", "epsilon", "effect"),
    ("293b62095", "4.51", "plain", "accumulated"),
    ("bbdd6db17", "4.51", "plain", "accumulated"),
    ("d14f7f3eb", "4.51", "plain", "accumulated"),
]
# transformers 4 has other names for these two.
OLD_FLAGS = {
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


def in_words(found: Verification) -> str:
    sizes = [f" ({cell.size:.0%})" for cell in found.cells if cell.size and cell.control]
    logged = ", logged figures move" * any(cell.logged_only for cell in found.cells)
    return f"{found.status}{''.join(sizes[:1])}{logged}"


def row_of(session: Session, fix: tuple[str, ...], all_cells: bool, quick: bool) -> list[str]:
    commit, version, feature, control = fix
    templates, row = [session.project.catalog.one(f"trl-{version}")], []
    globs = ((), ()) if all_cells else ([feature], [control])
    for ref in (f"{commit}~", commit):
        if quick and row and not row[0].startswith(("fail", "incomplete")):
            return [*row, "not run", "not run"]
        try:
            (found,) = verify(session, templates, VerifyRequest(*globs, commit=ref))
        except ConvergeError as error:
            row.append(f"no such cell ({error!s:.60})")
            continue
        row.append(in_words(found))
        (session.project.root.parent / f"{ref}.json").write_text(found.model_dump_json(indent=1))
    if quick:
        return [*row, "not run"]
    (compared,) = compare(session, templates, Request(f"{commit}~", commit, steps=4))
    path = session.project.root.parent / f"{commit}-compared.json"
    path.write_text(compared.model_dump_json(indent=1))
    reached = f"{'yes' if compared.change_ran else 'no'}, {compared.finding}"
    return [*row, reached + (f" with {compared.feature}" if compared.feature else "")]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("checkout", type=Path, nargs="?")
    parser.add_argument("--only", action="append", default=[])
    parser.add_argument("--all-cells", action="store_true")
    parser.add_argument("--quick", action="store_true")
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
        print("| Fix | Subject | Cell | Parent | Fix | `compare` reached it |")
        print("|---|---|---|---|---|---|")
        for fix in FIXES:
            if fix[1] in pythons and (not options.only or fix[0] in options.only):
                subject = git(project.root, "log", "-1", "--format=%s", fix[0])
                cells = [fix[0], subject, " under ".join(fix[2:])]
                cells += row_of(session, fix, options.all_cells, options.quick)
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
