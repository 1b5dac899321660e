"""Measures the time and peak memory of `load` on a console log of 1 GB, and on a tenth of it.

Usage: python benchmarks/readers_console.py [METRIC_SHARE]
METRIC_SHARE is the share of the log's bytes that are metric lines (default 0.05).
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

LOG_BYTES = 10**9
MAX_MEGABYTES = 300
MAX_GROWTH = 12
RAY = "\x1b[36m(TaskRunner pid=4242)\x1b[0m "
NOISE = (
    f"{RAY}INFO 12:00:00 scheduler.py:212: Decode batch, running: 128, tokens: 40960\n"
    f"{RAY}\rTraining Progress: 42%|████▏     | 84/200 [1:02:03<1:25:00, 44.0s/it]\n"
)
METRICS = [f"critic/metric_{number}/mean" for number in range(60)]
# It runs in a process of its own, so that the peak is the reader's alone.
MEASURE = """
import resource, sys, time
from check_metrics import load
points = sum(map(len, load(sys.argv[1]).values()))
unit = 1 if sys.platform == "darwin" else 1024
print(points, time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)
"""


def write_log(path: Path, size: int, metric_share: float) -> int:
    """Returns how many points the log holds."""
    rng = random.Random(0)
    noise = NOISE.encode()
    steps = 0
    with path.open("wb") as file:
        while file.tell() < size:
            steps += 1
            items = " - ".join(f"{name}:{rng.random()}" for name in METRICS)
            written = file.write(f"{RAY}step:{steps} - {items}\n".encode())
            file.write(noise * round(written * (1 / metric_share - 1) / len(noise)))
    return steps * len(METRICS)


def main() -> int:
    metric_share = float(sys.argv[1]) if len(sys.argv) > 1 else 0.05
    times, holds = [], True
    for size in (LOG_BYTES // 10, LOG_BYTES):
        with tempfile.TemporaryDirectory() as folder:
            written = write_log(log := Path(folder, "run.log"), size, metric_share)
            report = subprocess.check_output([sys.executable, "-c", MEASURE, log], text=True)
        points, seconds, megabytes = map(float, report.split())
        print(
            f"{size / 1e9:g} GB: {points:,.0f} of {written:,} points, {seconds:.1f} s of CPU, "
            f"{megabytes:.0f} MB at the peak (under {MAX_MEGABYTES})"
        )
        times.append(seconds)
        holds &= points == written and megabytes < MAX_MEGABYTES
    print(f"ten times the data: {times[1] / times[0]:.1f} (at most {MAX_GROWTH})")
    return 0 if holds and times[1] / times[0] <= MAX_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
