"""Plants a catalogue fault midway through a scratch history of the reference trainer, and finds it.

Usage: bisect_trainer.py FAULT RECIPE FOLDER [FLAG...]    the flags go to `converge bisect`

FOLDER becomes a repository with a copy of this one's source. A repeated call resumes in it. The
fault is planted as a change to the source, which points bundled parts at the faulty ones.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from harness.tools.audit.catalogue import read_faults
from harness.trainer.config import BUNDLED_PARTS

SOURCE = Path(__file__).resolve().parents[1]
COMMITS, PLANTED_AT = 16, 10
# It does not start, and lies where the first probe goes.
BROKEN_AT = COMMITS // 2
CONFIG, LOOP = "harness/trainer/config.py", "harness/trainer/loop.py"
HALF_A_RENAME = "import harness.trainer.renamed_tomorrow\n"


def git(folder: Path, *arguments: str) -> str:
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def planted(config: str, name: str) -> str:
    faults = read_faults(SOURCE / "faults")
    if name not in faults:
        sys.exit(f"There is no fault {name!r}. The faults are {', '.join(faults)}.")
    for key, part in faults[name].set.items() or [("patch", "")]:
        if not key.startswith("params.parts."):
            sys.exit(f"{name} changes more than the trainer's parts. Choose another fault.")
        for bundled in BUNDLED_PARTS[key.removeprefix("params.parts.")].values():
            config = config.replace(f'"{bundled}"', f'"{part.removeprefix("harness.trainer.")}"')
    return config


def build_history(folder: Path, fault: str) -> None:
    faulty_config = planted((SOURCE / CONFIG).read_text(), fault)
    for part in ("check_metrics", "harness", "recipes"):
        shutil.copytree(SOURCE / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(SOURCE / ".gitignore", folder)
    git(folder, "init", "--quiet")
    loop = (folder / LOOP).read_text()
    for number in range(COMMITS + 1):
        (folder / LOOP).write_text(
            f"{loop}# Change {number}\n{HALF_A_RENAME * (number == BROKEN_AT)}"
        )
        if number == PLANTED_AT:
            (folder / CONFIG).write_text(faulty_config)
        git(folder, "add", "--all")
        git(folder, "commit", "--quiet", "--no-verify", "--message", f"Change {number}")


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    fault, recipe, place, *flags = sys.argv[1:]
    folder = Path(place)
    if not (folder / ".git").exists():
        build_history(folder, fault)
    # With -P the harness is the installed one, and only the trainer comes from the history.
    command = [sys.executable, "-P", "-m", "harness", "bisect", recipe, "--json", *flags]
    ends = ["--good", f"HEAD~{COMMITS}", "--bad", "HEAD"]
    done = subprocess.run([*command, *ends], cwd=folder, stdout=subprocess.PIPE, text=True)
    if not done.stdout:
        sys.exit(done.returncode)
    found, truth = json.loads(done.stdout), git(folder, "rev-parse", f"HEAD~{COMMITS - PLANTED_AT}")
    print(f"Planted {fault} in {truth}, change {PLANTED_AT} of {COMMITS}.")
    print(f"Named {found['culprit']} after {found['runs']} runs.")
    sys.exit(0 if found["culprit"] == truth else 1)


if __name__ == "__main__":
    main()
