"""Spreads the writing of pages over the machine's cores."""

import gc
import multiprocessing
import os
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
    # Otherwise the collector walks the whole store's listing again and again.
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


def _take(task: Callable[[int], Any]) -> None:
    global _task
    _task = task


def _perform(number: int) -> Any:
    return _task(number)
