"""`converge compare` on patches to the reference trainer that were written without sight of it.

Usage: compare_patches.py [PATCH]... [--file YAML] [--work FOLDER]

Each patch is applied to a clone of this repository and compared with the clone's HEAD, for the
default 12 steps, on the recipe that the patch names. The targets are that 95% of the bugs are
`changed`, and that no harmless patch is red. Exits with 1 if one is missed.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from probe_nanogpt import in_words

from harness import api
from harness.git import git, run_git
from harness.tools.audit.catalogue import read_faults

HERE = Path(__file__).resolve().parent
TARGET = 0.95


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("patches", nargs="*")
    parser.add_argument("--file", type=Path, default=HERE / "blind_patches.yaml")
    parser.add_argument("--work", type=Path, help="keeps the clone and its runs")
    options = parser.parse_args()
    right: dict[bool, list[bool]] = {False: [], True: []}
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(options.file, scratch)
        faults = read_faults(Path(scratch))
        clone = (options.work or Path(scratch, "clone")).resolve()
        if not clone.exists():
            git(HERE, "clone", "--quiet", "--shared", str(HERE.parent), str(clone))
        for fault in (faults[name] for name in options.patches or faults):
            git(clone, "checkout", "--", ".")
            if run_git(clone, "apply", input=f"{fault.patch}\n\n".encode()).returncode:
                sys.exit(f"{fault.name} does not apply to this commit.")
            recipe, started = (fault.recipes or ["glm-async-cpu"])[0], time.monotonic()
            [found] = api.compare([recipe], base="HEAD", root=clone)
            right[fault.harmless].append(bool(found) if fault.harmless else found.status == "fail")
            kind, took = "harmless" if fault.harmless else "bug", time.monotonic() - started
            cells = [fault.name, kind, recipe, in_words(found), found.status, found.runs]
            print("| " + " | ".join(map(str, cells)) + f" | {took:.0f} s |", flush=True)
    bugs, harmless = right[False], right[True]
    print(f"{sum(bugs)} of {len(bugs)} bugs caught.")
    print(f"{harmless.count(False)} of {len(harmless)} harmless patches red.")
    sys.exit(sum(bugs) < TARGET * len(bugs) or not all(harmless))


if __name__ == "__main__":
    main()
