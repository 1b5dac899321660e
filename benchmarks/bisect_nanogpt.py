"""`converge bisect` finds a late gradient clip among 32 commits of nanoGPT's character model.

Usage: bisect_nanogpt.py NANOGPT [PLACE]
NANOGPT is as for probe_nanogpt.py. The bug is commit PLACE, from 1 to 32, and the others each add
a comment to the model. Exits with 1 unless it is found in at most 8 short runs.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import probe_nanogpt_patches as nanogpt
from probe_nanogpt import commit, make_project

from harness.git import git

COMMITS, TARGET = 32, 8


def main() -> None:
    place = int(sys.argv[2]) if len(sys.argv) > 2 else 21
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "nanoGPT")
        make_project(Path(sys.argv[1]), tree)
        for number in range(1, COMMITS + 1):
            if number == place:
                nanogpt.apply(nanogpt.BUGS["late clip"], tree)
            with (tree / "model.py").open("a") as model:
                print(f"# Remark {number}.", file=model)
            commit(tree, f"Commit {number}")
        ends = ["--good", f"HEAD~{COMMITS}", "--bad", "HEAD"]
        words = [sys.executable, "-P", "-m", "harness", "bisect", "shakespeare", *ends, "--json"]
        found = json.loads(subprocess.run(words, cwd=tree, stdout=subprocess.PIPE).stdout)
        is_right = found["culprit"] == git(tree, "rev-parse", f"HEAD~{COMMITS - place}")
    print(f"{found['message']}. That is {'right' if is_right else 'wrong'}: {found['runs']} runs.")
    sys.exit(not is_right or found["runs"] > TARGET)


if __name__ == "__main__":
    main()
