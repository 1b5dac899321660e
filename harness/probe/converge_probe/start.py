"""Starts the probe in one process."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from .cost import StepClock, write_line_by_line
from .files import announce_writes
from .lines import follow
from .log import (
    DRAWS_FILE,
    FLOAT32_VARIABLE,
    FOLLOWED_FILE,
    LOGS_VARIABLE,
    METRICS_VARIABLE,
    NUDGE_VARIABLE,
    ROOTS_VARIABLE,
    TENSORS_VARIABLE,
    ProcessLog,
)


def start() -> None:
    log = ProcessLog(logs := Path(os.environ[LOGS_VARIABLE]))
    nudge = int(os.environ.get(NUDGE_VARIABLE, "0"))

    def hook(torch: ModuleType) -> None:
        clock = StepClock(torch, log)
        with log.guard("hook torch's optimizers"):
            clock.install()
            if os.environ.get(FLOAT32_VARIABLE):
                _switch_autocast_off(torch)
            if os.environ.get(TENSORS_VARIABLE):
                from .optimizers import OptimizerHooks

                OptimizerHooks(
                    torch,
                    cast(ProcessLog, clock),
                    logs,
                    nudge,
                    Path(__file__).parents[1] / DRAWS_FILE,
                ).install()

    _once_imported("torch", hook)
    if metrics := os.environ.get(METRICS_VARIABLE):
        write_line_by_line(metrics)
    if roots := os.environ.get(ROOTS_VARIABLE):
        with log.guard("record the lines that ran"):
            followed = json.loads((Path(__file__).parents[1] / FOLLOWED_FILE).read_text())
            follow(roots.splitlines(), followed, str(logs.parent), log)
        _once_imported("torch", lambda torch: announce_writes(torch, "save", "f"))
        _once_imported("safetensors.torch", lambda st: announce_writes(st, "save_file", "filename"))


def _once_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:  # A .pth file imported it.
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, callback))


def _switch_autocast_off(torch: ModuleType) -> None:
    create = torch.autocast.__init__

    def __init__(
        self: Any, device_type: str, dtype: Any = None, enabled: bool = True, *args: Any, **kw: Any
    ) -> None:
        create(self, device_type, dtype, False, *args, **kw)

    torch.autocast.__init__ = __init__


class _AfterImport:
    """A finder that leaves the finding to the others, and calls back once the module has run."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name, self._callback = name, callback
        self._is_asking = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_asking or name in sys.modules:
            return None
        self._is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        loader: Any = spec and spec.loader
        if not hasattr(loader, "exec_module"):
            return spec
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            loader.exec_module = execute
            execute(module)
            self._callback(module)

        loader.exec_module = exec_module
        return spec
