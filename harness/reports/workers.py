"""Spreads the writing of pages over the machine's cores."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

MAX_WORKERS = 8

Result = TypeVar("Result")
_task: Callable[[int], Any]


def spread(task: Callable[[int], Result], count: int) -> list[Result]:
    """`task` of each number below `count`. Workers are forked, so they share what was read."""
    workers = min(len(os.sched_getaffinity(0)), MAX_WORKERS) if sys.platform == "linux" else 1
    # Pages make many objects and few cycles. At its usual pace, the collector is slow.
    usual_pace = gc.get_threshold()
    gc.set_threshold(100_000)
    gc.freeze()
    try:
        if workers == 1:
            return [task(number) for number in range(count)]
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _take, (task,))
        try:
            return list(pool.map(_perform, range(count)))
        finally:
            pool.shutdown(cancel_futures=True)
    finally:
        gc.unfreeze()
        gc.set_threshold(*usual_pace)


def _take(task: Callable[[int], Any]) -> None:
    global _task
    _task = task
    # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _perform(number: int) -> Any:
    return _task(number)
