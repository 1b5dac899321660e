"""How fast patterns and the common shapes read a console log, beside a loop over `re.search`.

Usage: python benchmarks/readers_patterns.py [MEGABYTES]
"""

import argparse
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from check_metrics import SourceError, load

MIN_MEGABYTES_A_SECOND = 50
MAX_SECONDS_TO_REFUSE = 5
RAY = "\x1b[36m(TaskRunner pid=4242)\x1b[0m "
NOISE = (
    f"{RAY}INFO 12:00:00 scheduler.py:212: Decode batch, running: 128, tokens: 40960\n"
    f"{RAY}\rTraining Progress: 42%|████▏     | 84/200 [1:02:03<1:25:00, 44.0s/it]\n"
)
PATTERN = r"iteration +(?P<step>\d+)/.*? lm loss: (?P<loss>\S+) .*? grad norm: (?P<norm>\S+)"
LINE = (
    " [2026-01-02 03:04:05] iteration {:8}/ 9000000 | elapsed time per iteration (ms): 373.8 | "
    "lm loss: {:.6E} | grad norm: {:.3f} |\n"
)


def write_log(path: Path, megabytes: float, metric_share: float) -> None:
    rng = random.Random(0)
    noise = NOISE.encode() * round(len(LINE) * (1 / metric_share - 1) / len(NOISE))
    with path.open("wb") as file:
        step = 0
        while file.tell() < megabytes * 1e6:
            step += 1
            file.write(LINE.format(step, 10 * rng.random(), rng.random()).encode() + noise)


def by_hand(path: Path) -> dict[str, dict[int, float]]:
    search, losses, norms = re.compile(PATTERN).search, {}, {}
    with path.open(encoding="utf-8") as file:
        for found in filter(None, map(search, file)):
            step = int(found["step"])
            losses[step], norms[step] = float(found["loss"]), float(found["norm"])
    return {"loss": losses, "norm": norms}


def cpu_seconds(read: Callable[[], object]) -> float:
    started = time.process_time()
    read()
    return max(time.process_time() - started, 0.001)  # A tiny read may take less than a tick.


def refuse_backtracking(path: Path) -> None:
    path.write_text("1 " + "a" * 80 + "!\n")
    try:
        load(path, patterns=[r"(?P<step>\d) (?P<a>(a|aa|a?a)+)$"])
    except SourceError:
        return
    raise AssertionError("The pattern was not stopped.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("megabytes", nargs="?", type=float, default=50)
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    options = parser.parse_args()
    megabytes = 0.2 if options.tiny else options.megabytes
    holds = True
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run.log")
        readers: dict[str, Callable[[], object]] = {
            "pattern": partial(load, log, patterns=[PATTERN]),
            "re.search loop": partial(by_hand, log),
            "no pattern": partial(load, log),
        }
        for share in (0.05, 1):
            write_log(log, megabytes, share)
            holds &= dict(load(log, patterns=[PATTERN])) == by_hand(log)
            speeds = {name: megabytes / cpu_seconds(read) for name, read in readers.items()}
            listed = ", ".join(f"{name} {speed:.0f}" for name, speed in speeds.items())
            print(f"{share:4.0%} metric lines, MB a second of CPU: {listed}")
            holds &= options.tiny or speeds["pattern"] >= MIN_MEGABYTES_A_SECOND
        seconds = cpu_seconds(partial(refuse_backtracking, log))
    print(f"a pattern that backtracks without end is stopped after {seconds:.1f} s")
    return 0 if holds and (options.tiny or seconds < MAX_SECONDS_TO_REFUSE) else 1


if __name__ == "__main__":
    sys.exit(main())
