"""How long `list`, `lint` and `nightly plan` take on NeMo-RL's suite, and on ten times as many.

Usage: suite_commands.py NEMO_RL    NEMO_RL is a checkout, which is left as it is.

The targets are 1.5 s for each on the suite, and at most ten times as long on ten copies of it.
Times are the best of three, on the clock, with start-up. Exits with 1 if a target is missed.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET, COPIES = 1.5, 10
COMMANDS = {
    "list": ["list"],
    "lint": ["lint"],
    "nightly plan": ["nightly", "plan", "--suite", "nightly", "--out", "plan"],
}
SITE = "runners: [{label: cluster, gpus: 8, nodes: 512, count: 64}]\n"
TINY_RECIPE = """\
stack: nemo-rl
suites: [nightly]
max_steps: 50
params: {entrypoint: examples/run_grpo.py, config: grpo.yaml}
checks: ['mean(data["train/reward"], last=10) > 0.5']
"""


def converge(project: Path, *words: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-P", "-m", "harness", *words]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stderr[:2000])
    return time.perf_counter() - started


def multiply(recipes: Path) -> None:
    for path in [path for path in recipes.rglob("*.yaml") if not path.name.startswith("_")]:
        for copy in range(1, COPIES):
            unnamed = re.sub(r"(?m)^name:.*\n", "", path.read_text())
            path.with_stem(f"{path.stem}-{copy}").write_text(unnamed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", nargs="?", type=Path)
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    options = parser.parse_args()
    if not (options.checkout or options.tiny):
        parser.error("Name a checkout of NeMo-RL.")
    with tempfile.TemporaryDirectory() as scratch:
        project, times = Path(scratch), []
        (project / "converge.yaml").write_text(SITE)
        if options.checkout:
            os.environ["NEMO_RL_DIR"] = checkout = str(options.checkout.resolve())
            converge(project, "import", "nemo-rl", checkout, "--out", "recipes")
        else:
            (project / "recipes").mkdir()
            (project / "recipes" / "one.yaml").write_text(TINY_RECIPE)
        for is_large in (False, True):
            if is_large:
                multiply(project / "recipes")
            count = len(list(project.glob("recipes/**/[!_]*.yaml")))
            tries = range(1 if options.tiny else 3)
            best = [min(converge(project, *words) for _ in tries) for words in COMMANDS.values()]
            print(count, "recipes:", *map("{} {:.2f} s;".format, COMMANDS, best), flush=True)
            times.append(best)
    pairs = zip(*times, strict=True)
    is_slow = any(small > TARGET or large > COPIES * small for small, large in pairs)
    sys.exit(is_slow and not options.tiny)


if __name__ == "__main__":
    main()
