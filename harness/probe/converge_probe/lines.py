"""Records which files of the source tree ran, and which lines of a chosen few."""

from __future__ import annotations

import dis
import os
import sys
import threading
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any

from .log import ProcessLog

# Python reserves the other sys.monitoring ids for debuggers, coverage.py and profilers.
_FREE_TOOL_IDS = (4, 3)


def follow(root: str, lines_of: list[str], log: ProcessLog) -> None:
    recorder = _Recorder(root, lines_of, log)
    sys.addaudithook(recorder.audit_hook())
    if not lines_of:
        return
    if hasattr(sys, "monitoring"):
        _monitor(recorder)
    else:
        _trace(recorder)


class _Recorder:
    def __init__(self, root: str, lines_of: list[str], log: ProcessLog) -> None:
        self._root = os.path.realpath(root).rstrip(os.sep) + os.sep
        self._log = log
        self._names: dict[str, str | None] = {}
        self._seen: dict[str, set[int]] = {name: set() for name in lines_of}
        # An environment inside the tree, such as .venv, is no part of its source.
        self._installed = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")

    def name_in_tree(self, filename: str) -> str | None:
        """The path relative to the tree, which is logged the first time that it is asked for."""
        if filename not in self._names:
            self._names[filename] = None
            if filename.startswith("<") or any(part in filename for part in self._installed):
                return None
            with self._log.guard("record the files that ran"):
                path = os.path.realpath(filename)
                is_ours = path.startswith(os.path.realpath(__file__).rpartition(os.sep)[0])
                if path.startswith(self._root) and not is_ours:
                    self._names[filename] = name = path[len(self._root) :]
                    self._log.write(file=name)
        return self._names[filename]

    def is_followed(self, filename: str) -> bool:
        return self.name_in_tree(filename) in self._seen

    def note(self, filename: str, line: int) -> None:
        name = self._names[filename]
        if name and line not in self._seen[name]:
            self._seen[name].add(line)
            self._log.write(file=name, line=line)

    def audit_hook(self) -> Any:
        """Python raises `exec` for each script and module, however it is loaded."""

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "exec" and isinstance(arguments[0], CodeType):
                self.name_in_tree(arguments[0].co_filename)

        return hook


def _monitor(recorder: _Recorder) -> None:
    """Python 3.12 and later: each function and each line costs one call, the first time."""
    monitoring = vars(sys)["monitoring"]
    tool = next(tool for tool in _FREE_TOOL_IDS if monitoring.get_tool(tool) is None)

    def on_start(code: CodeType, offset: int) -> Any:
        if recorder.is_followed(code.co_filename):
            monitoring.set_local_events(tool, code, monitoring.events.LINE)
        return monitoring.DISABLE

    def on_line(code: CodeType, line: int) -> Any:
        recorder.note(code.co_filename, line)
        return monitoring.DISABLE

    monitoring.use_tool_id(tool, "converge")
    monitoring.register_callback(tool, monitoring.events.PY_START, on_start)
    monitoring.register_callback(tool, monitoring.events.LINE, on_line)
    monitoring.set_events(tool, monitoring.events.PY_START)


def _trace(recorder: _Recorder) -> None:
    """Before Python 3.12, a trace function is called for every call, so it must be brief."""
    ignored: set[str] = set()
    tracers: dict[tuple[str, CodeType], Any] = {}  # Equal code may come from two files.

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename in ignored:
            return None
        code = frame.f_code
        key = (code.co_filename, code)
        if key not in tracers:
            if not recorder.is_followed(code.co_filename):
                ignored.add(code.co_filename)
                return None
            tracers[key] = tracer_of(code)
        return tracers[key]

    def tracer_of(code: CodeType) -> Any:
        unseen = {line for _, line in dis.findlinestarts(code)}

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            if frame.f_lineno in unseen and event == "line":
                unseen.discard(frame.f_lineno)
                recorder.note(code.co_filename, frame.f_lineno)
            return on_line

        return on_line

    execute = SourceFileLoader.exec_module

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        """Importing torch and the like takes far longer when traced, and runs none of the tree."""
        before = sys.gettrace()
        if before not in (None, on_call):  # A debugger has taken over.
            return execute(loader, module)
        wanted = on_call if recorder.name_in_tree(str(loader.path)) else None
        sys.settrace(wanted)
        try:
            return execute(loader, module)
        finally:
            if sys.gettrace() is wanted:
                sys.settrace(before)

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]
    threading.settrace(on_call)
    sys.settrace(on_call)
