"""The short runs of `converge bisect` find a late gradient clip among 32 commits of nanoGPT.

Usage: bisect_nanogpt.py NANOGPT [PLACE]
NANOGPT is a checkout of it. The bug is commit PLACE, from 1 to 32, and the others each add a
comment to the model. Exits with 1 unless it is found in at most 9 short runs. The full
runs that would then ask whether it does harm are not made.
"""

import sys
import tempfile
from pathlib import Path

from bfloat16.projects import commit, edit, nanogpt

from harness.execution.session import Session, make_launcher
from harness.git import git
from harness.recipe.project import Project
from harness.runs.folder import find_folders
from harness.tools.bisect.changes import changing_commits

COMMITS, TARGET = 32, 9
_CLIP = "    torch.nn.utils.clip_grad_norm_(model.parameters(), grad_clip)\n"
LATE_CLIP = [
    {"file": "train.py", "old": f"    {_CLIP}", "new": ""},
    {"file": "train.py", "old": "    scaler.update()\n", "new": f"    scaler.update()\n{_CLIP}"},
]


def main() -> None:
    if sys.argv[1:] == ["--tiny"]:
        print("Skipped: it needs a checkout of nanoGPT.")
        return
    place = int(sys.argv[2]) if len(sys.argv) > 2 else 21
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "nanoGPT")
        nanogpt(tree, Path(sys.argv[1]), "float32")
        for number in range(1, COMMITS + 1):
            if number == place:
                edit(tree, LATE_CLIP)
            with (tree / "model.py").open("a") as model:
                print(f"# Remark {number}.", file=model)
            commit(tree, f"Commit {number}")
        project = Project(tree)
        session = Session(project, make_launcher(project, "local"), trigger="bisect")
        template = project.catalog.one("tiny")
        changes = changing_commits(session, template, (f"HEAD~{COMMITS}", "HEAD"))
        runs = len(find_folders(project.home / "runs"))
        truth = git(tree, "rev-parse", f"HEAD~{COMMITS - place}")
    for change in changes:
        print(f"{change.subject} changes training at step {change.first_step}, {change.stage}.")
    is_right = [change.commit for change in changes] == [truth]
    print(f"That is {'right' if is_right else 'wrong'}, in {runs} short runs.")
    sys.exit(not is_right or runs > TARGET)


if __name__ == "__main__":
    main()
