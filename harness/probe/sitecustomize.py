"""Python imports this file at start-up, since the harness puts its folder first on PYTHONPATH."""

import contextlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def _run_shadowed() -> None:
    """Runs the `sitecustomize` that Python would have found without this one."""
    here = Path(__file__).resolve().parent
    others = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.machinery.PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    # A probe that cannot start leaves no log, which the harness reports.
    with contextlib.suppress(Exception):
        importlib.import_module("converge_probe.start").start()
    _run_shadowed()
