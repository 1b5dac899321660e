"""`converge compare` on nanoGPT's character model, which is unmodified but for each patch.

Usage: probe_nanogpt.py NANOGPT [PATCH]... [--python PROGRAM] [--work FOLDER]
NANOGPT is a checkout with its character data prepared, and is left as it is.

Every bug must be `changed`, and no harmless patch may be. Exits with 1 otherwise.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import probe_nanogpt_patches as nanogpt

from harness import api, yaml_files
from harness.git import git
from harness.runs.comparison import Comparison


def commit(tree: Path, subject: str) -> None:
    git(tree, "add", "--all")
    git(tree, "-c", "user.name=b", "-c", "user.email=b@example.com", "commit", "-qm", subject)


def make_project(checkout: Path, tree: Path, python: str = sys.executable) -> None:
    nanogpt.copy_of(checkout, tree)
    own = ["--max_iters={{ max_steps - 1 }}", "--out_dir={{ run_dir }}"]
    recipe = {
        "stack": "command",
        "command": [python, "train.py", *nanogpt.SETTINGS, *own],
        "metrics": "run.log",
        "first_step": 0,
        "max_steps": 2000,
        "env": {"OMP_NUM_THREADS": 1},
        "checks": ['mean(data["loss"], last=20) < 2.1'],
    }
    (tree / "recipes").mkdir()
    (tree / "recipes/shakespeare.yaml").write_text(yaml_files.to_text(recipe))
    git(tree, "init", "-q", "-b", "main")
    commit(tree, "nanoGPT, with a recipe")


def in_words(found: Comparison) -> str:
    if found.finding != "changed":
        return found.finding or found.status
    if found.weights_moved is False:
        return f"changed at step {found.first_step}, logs only"
    return f"changed at step {found.first_step}, {found.stage}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("patches", nargs="*")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--work", type=Path, help="keeps the project and its runs")
    options = parser.parse_args()
    patches = {"no change": [], **nanogpt.BUGS, **nanogpt.HARMLESS}
    wrong = []
    with tempfile.TemporaryDirectory() as scratch:
        tree = options.work or Path(scratch, "nanoGPT")
        if not tree.exists():
            make_project(options.checkout, tree, options.python)
        for name in options.patches or patches:
            git(tree, "checkout", "--", ".")
            nanogpt.apply(patches[name], tree)
            [found] = api.compare(["shakespeare"], base="main", root=tree)
            print(f"{name:26}{in_words(found):32}{found.runs} runs", flush=True)
            allowed = ["changed"] if name in nanogpt.BUGS else ["identical", "rounding"]
            wrong += [name] * (found.finding not in allowed)
    sys.exit(f"Wrong: {', '.join(wrong)}." if wrong else 0)


if __name__ == "__main__":
    main()
