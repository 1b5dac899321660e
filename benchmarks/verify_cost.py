"""Times `converge verify` on a bundled recipe, and lists what is red at each seed.

Usage: verify_cost.py [RECIPE] [--seed N]... [--feature GLOB]... [--control GLOB]... [--fresh]
With --fresh it does the same again without forking, for comparison. CPU time is that of this
process and of all that it started.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from harness.execution.session import Session
from harness.launchers.local import LocalLauncher
from harness.recipe.project import Project
from harness.reports.verification_wording import headline
from harness.tools.verify.verifying import VerifyRequest, preview, verify


class FreshLauncher(LocalLauncher):
    """`verify` replaces only the local launcher itself with one that forks."""


def busy_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("recipe", nargs="?", default="trl-cpu")
    parser.add_argument("--seed", type=int, action="append")
    parser.add_argument("--feature", action="append", default=[])
    parser.add_argument("--control", action="append", default=[])
    parser.add_argument("--fresh", action="store_true")
    parser.add_argument("--work", type=Path, help="keeps the runs, and each result's JSON")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--tiny", action="store_true", help="only plan the plain recipe's cells")
    options = parser.parse_args()
    os.environ.pop("CONVERGE_HOME", None)
    print("| Runs are | Seed | Cells | Runs | Seconds | CPU seconds | Causes |")
    print("|---|---|---|---|---|---|---|")
    kinds = {"forked": LocalLauncher} | ({"fresh": FreshLauncher} if options.fresh else {})
    for seed in options.seed or [1]:
        for kind, launcher in kinds.items():
            with tempfile.TemporaryDirectory() as scratch:
                work = (options.work or Path(scratch)).resolve()
                work.mkdir(exist_ok=True)
                session = Session(Project(work), launcher(), at_once=options.jobs)
                templates = [session.project.catalog.one(options.recipe)]
                if options.tiny:
                    (planned,) = preview(session, templates, VerifyRequest(["plain"]))
                    print(f"| planned | {seed} | {len(planned.cells)} | {planned.runs} | | | |")
                    return
                request = VerifyRequest(options.feature, options.control, seed=seed)
                started, busy = time.monotonic(), busy_seconds()
                (found,) = verify(session, templates, request)
                took = [round(time.monotonic() - started), round(busy_seconds() - busy)]
                result = session.project.home / f"{options.recipe}-{kind}-{seed}.json"
                result.write_text(found.model_dump_json(indent=1))
            causes = " ".join(cause.summary for cause in found.causes)
            cells = [kind, seed, headline(found), found.runs, *took, causes]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
