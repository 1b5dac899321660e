"""Importing torch and transformers a third faster."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """They make a million objects that never die, which the collector would keep rescanning."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
