"""`converge compare` on a pull request that bumps TRL and eight harmless packages, from PyPI.

Usage: packages_trl.py [--work FOLDER] | --tiny

The recipe is trl-cpu, with a reward that is None for some answers. TRL 1.6 leaves those out of a
group's baseline, and 1.5 did not. The comparison must blame trl alone, and must pass once that
bump is left out. Exits with 1 otherwise. torch is inherited, and never downloaded.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from harness import api, yaml_files
from harness.git import git
from harness.reports.comparison_wording import headline, remarks

RECIPES = Path(__file__).parents[1] / "recipes/trl"
BUMPS = {
    "certifi": ("2026.6.17", "2026.7.22"),
    "filelock": ("4.6.1", "4.6.2"),
    "idna": ("3.20", "3.21"),
    "jinja2": ("3.1.5", "3.1.6"),
    "psutil": ("7.2.1", "7.2.2"),
    "pygments": ("2.20.0", "2.21.0"),
    "rich": ("14.3.3", "14.3.4"),
    "tqdm": ("4.69.1", "4.70.1"),
    "trl": ("1.5.1", "1.6.0"),
}


def pin(tree: Path, bumped: set[str]) -> None:
    lines = (f"{name}=={versions[name in bumped]}\n" for name, versions in BUMPS.items())
    (tree / "requirements.txt").write_text("".join(lines))


def make_project(tree: Path) -> None:
    shutil.copytree(RECIPES, tree / "recipes", ignore=shutil.ignore_patterns("__pycache__"))
    path = tree / "recipes/trl-cpu.yaml"
    recipe = yaml_files.read_mapping(path)
    recipe["params"]["flags"]["unscorable"] = True
    recipe["checks"] = recipe["checks"][:2]
    path.write_text(yaml_files.to_text(recipe))
    pin(tree, set())
    git(tree, "init", "-q", "-b", "main")
    git(tree, "add", "--all")
    git(tree, "-c", "user.name=b", "-c", "user.email=b@example.com", "commit", "-qm", "Pin")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--work", type=Path, help="keeps the project, its runs and environments")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tree = options.work or Path(scratch, "project")
        if not tree.exists():
            make_project(tree)
        if options.tiny:
            print("Skipped: the comparisons, which need PyPI.")
            return
        results = []
        for bumped in (set(BUMPS), set(BUMPS) - {"trl"}):
            pin(tree, bumped)
            (found,) = api.compare(["trl-cpu"], base="main", root=tree)
            print(f"{len(bumped)} bumps: {found.status}, {headline(found)} ({found.runs} runs)")
            print(
                *(f"  {line}" for line in (*remarks(found), *found.problems, *found.log_tail)),
                sep="\n",
                flush=True,
            )
            results.append((found.status, [one.name for one in found.packages if one.blamed]))
    sys.exit(0 if results == [("fail", ["trl"]), ("pass", [])] else "Wrong.")


if __name__ == "__main__":
    main()
