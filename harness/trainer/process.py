"""What the trainer's processes share: quick imports, and the way to the user's home folder."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

USER_HOME_VARIABLE = "CONVERGE_USER_HOME"


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Imports torch and transformers a third faster.

    They make a million objects that never die, which the collector would keep rescanning.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def user_home() -> str:
    """The real HOME. While the trainer's Ray runs, HOME itself is a scratch folder."""
    return os.environ.get(USER_HOME_VARIABLE) or str(Path.home())
