"""Times `load` against EventAccumulator on TensorBoard scalars, and at ten times the data.

Usage: python benchmarks/readers_tensorboard.py    (about two minutes; needs the dev extra)
"""

import argparse
import random
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from google_crc32c import value as crc32c
from tensorboard.backend.event_processing.event_accumulator import SCALARS, EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

from check_metrics import load

SCALAR_COUNT = 500_000
TAGS = [f"{group}/metric_{'x' * size}" for group in ("train", "timing") for size in range(25)]
MIN_SPEEDUP = 30
MAX_GROWTH = 12


def checksummed(data: bytes) -> bytes:
    crc = crc32c(data)
    return data + (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def write_events(path: Path, scalars: int) -> Path:
    """What SummaryWriter writes, which is too slow for millions of scalars."""
    rng = random.Random(0)
    # An event is its time and step, then its summary, which ends in the value's four bytes.
    summaries = [
        Event(summary=Summary(value=[Summary.Value(tag=tag, simple_value=1)])).SerializeToString()
        for tag in TAGS
    ]
    header = cache(lambda size: checksummed(size.to_bytes(8, "little")))
    with path.open("wb") as file:
        for step in range(scalars // len(TAGS)):
            opening = Event(wall_time=1e9 + step, step=step).SerializeToString()
            for summary in summaries:
                event = opening + summary[:-4] + struct.pack("<f", rng.random())
                file.write(header(len(event)) + checksummed(event))
    return path


def cpu_seconds(read: Callable[[Path], Any], path: Path) -> tuple[float, Any]:
    start = time.process_time()
    result = read(path)
    return max(time.process_time() - start, 0.001), result  # A tiny read may take no tick.


def accumulate(path: Path) -> EventAccumulator:
    return EventAccumulator(str(path), size_guidance={SCALARS: 0}).Reload()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    is_tiny = parser.parse_args().tiny
    scalars = 1000 if is_tiny else SCALAR_COUNT
    with tempfile.TemporaryDirectory() as folder:
        paths = {
            count: write_events(Path(folder, f"events.out.tfevents.{count}"), count)
            for count in (scalars // 10, scalars, scalars * 10)
        }
        rounds = [[cpu_seconds(load, path)[0] for path in paths.values()] for _ in range(3)]
        small, ours, large = best = [min(times) for times in zip(*rounds, strict=True)]
        theirs, peer = cpu_seconds(accumulate, paths[scalars])
        expected = {tag: {point.step: point.value for point in peer.Scalars(tag)} for tag in TAGS}
        is_exact = dict(load(paths[scalars])) == expected
    for count, seconds in zip(paths, best, strict=True):
        print(f"load, {count:,} scalars: {seconds:.3f} s of CPU (best of 3)")
    print(f"EventAccumulator, {scalars:,} scalars: {theirs:.1f} s of CPU")
    print(f"speed-up: {theirs / ours:.1f} (at least {MIN_SPEEDUP}); same points: {is_exact}")
    print(f"ten times the data: {ours / small:.1f} and {large / ours:.1f} (at most {MAX_GROWTH})")
    growth = max(ours / small, large / ours)
    is_fast = theirs / ours >= MIN_SPEEDUP and growth <= MAX_GROWTH
    return 0 if is_exact and (is_tiny or is_fast) else 1


if __name__ == "__main__":
    sys.exit(main())
