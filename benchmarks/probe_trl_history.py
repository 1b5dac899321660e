"""Compares TRL's own commits with their parents, and sets each finding beside the commit's claim.

Usage: probe_trl_history.py TRL [--only COMMIT]... [--work FOLDER] [--python PROGRAM]
TRL is a clone of huggingface/trl, which is left as it is.

The commits are the 30 newest that touch GRPO's trainer or config up to 23 July 2026, on `trl-cpu`
as it is, and then commits that claim something about a setting, on a variant with that setting.
The claims were read from the commits' messages and diffs before any of them was compared.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from harness import api, yaml_files
from harness.git import git
from harness.runs.comparison import Comparison

RECIPE = Path(__file__).parents[1] / "recipes/trl"
NEWEST, COUNT, STEPS = "286d19fc7", 30, 4
GRPO = ["trl/trainer/grpo_trainer.py", "trl/trainer/grpo_config.py"]

VARIANTS = {
    "plain": {},
    "mask-truncated": {"flags": {"mask_truncated_completions": True}},
    "two-iterations": {"flags": {"num_iterations": 2, "learning_rate": 5e-3}},
    "reward-weight": {"flags": {"reward_weights": 0.5}},
    "temperature": {"flags": {"temperature": 0.7}},
    "sapo": {"flags": {"loss_type": "sapo", "num_iterations": 2}},
    "unscorable": {"entrypoint": "{{ recipe_dir }}/unscorable.py"},
}
UNSCORABLE = """
import copy_digits

score = copy_digits.digits_copied


def digits_copied(prompts, completions, **_):
    scores = zip(score(prompts, completions), completions)
    return [None if "9" in completion else value for value, completion in scores]


copy_digits.digits_copied = digits_copied
copy_digits.main()
"""
# What the commit says that it does to the variant. The 30 newest claim nothing about the plain one.
CLAIMS = [
    ("7c1fa85ad", "mask-truncated", "training"),
    ("1c7c7f988", "unscorable", "training"),
    ("eff92425d", "reward-weight", "logs only"),
    ("c1f6f24e1", "two-iterations", "nothing"),  # It speaks of several ranks, and this has one.
    ("1c7c7f988", "plain", "nothing"),
    ("c49f3753e", "temperature", "nothing"),
    ("7a39ff399", "sapo", "nothing"),
    ("556646af1", "plain", "nothing"),
    ("a65c830c0", "plain", "nothing"),
    ("f18d59425", "plain", "nothing"),
]


def prepare(checkout: Path, work: Path, python: str) -> Path:
    clone = work / "trl"
    if not clone.exists():
        git(work, "clone", "--quiet", "--shared", str(checkout), str(clone))
    recipes = clone / "recipes"
    recipes.mkdir(exist_ok=True)
    shutil.copy(RECIPE / "copy_digits.py", recipes)
    shutil.copy(RECIPE / "trl-cpu.yaml", recipes / "_trl.yaml")
    (recipes / "unscorable.py").write_text(UNSCORABLE)
    for name, params in VARIANTS.items():
        recipe = {"extends": "_trl.yaml", "params": {"python": [python], **params}}
        (recipes / f"{name}.yaml").write_text(yaml_files.to_text(recipe))
    return clone


def against_parent(clone: Path, commit: str, variant: str) -> Comparison:
    [found] = api.compare([variant], base=f"{commit}~", head=commit, steps=STEPS, root=clone)
    (clone.parent / f"{commit}-{variant}.json").write_text(json.dumps(found.summary(), indent=2))
    return found


def in_words(found: Comparison) -> str:
    if found.finding != "changed":
        return found.finding or found.status
    if found.weights_moved is False:
        return f"changed at step {found.first_step}, logs only"
    return f"changed at step {found.first_step}, {found.stage}"


def main() -> None:
    if sys.argv[1:] == ["--tiny"]:
        print("Skipped: it needs a clone of huggingface/trl.")
        return
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", action="append", default=[])
    parser.add_argument("--work", type=Path, help="keeps the runs, and each comparison's JSON")
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).resolve()
        work.mkdir(exist_ok=True)
        clone = prepare(options.checkout.resolve(), work, options.python)
        newest = git(clone, "log", f"-{COUNT}", "--format=%h", "--abbrev=9", NEWEST, "--", *GRPO)
        print("| Commit | Subject | Variant | Claims to change | Finding | Lines not run | Runs |")
        print("|---|---|---|---|---|---|---|")
        for commit, variant, claim in [*CLAIMS, *((c, "plain", "nothing") for c in newest.split())]:
            if options.only and commit not in options.only:
                continue
            found = against_parent(clone, commit, variant)
            missed = sum(len(found.not_executed.get(name, ())) for name in GRPO)
            subject = git(clone, "log", "-1", "--format=%s", commit)
            cells = [commit, subject, variant, claim, in_words(found), missed, found.runs]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
