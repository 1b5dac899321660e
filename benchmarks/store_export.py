"""The CPU time and peak memory of `converge history --json` on a whole store.

Usage: store_export.py [STORE]    by default, a store of 300 recipes by 90 made-up nights
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def make_store(path: Path, recipes: int, nights: int) -> None:
    from report_store import fill

    from harness.runs.store import Store

    fill(Store(path), recipes, nights)


def export(store: Path) -> None:
    env = os.environ | {"CONVERGE_STORE": str(store.resolve())}
    for option in ("--json", "--csv"):
        command = [sys.executable, "-m", "harness", "history", option]
        child = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        _, status, used = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"history {option} failed.")
        seconds = used.ru_utime + used.ru_stime
        print(f"history {option:6} {seconds:5.1f} s of CPU, {used.ru_maxrss / 1024:5.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store", nargs="?", type=Path)
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = options.store or Path(scratch, "store.sqlite")
        if not options.store:
            # In a process of its own, since a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(make_store, store, *((3, 5) if options.tiny else (300, 90))).result()
        export(store)


if __name__ == "__main__":
    main()
