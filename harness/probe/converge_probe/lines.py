"""Records which lines of the changed files a process runs."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from .files import KEEP_OUT_FILE, Files, keep_out
from .log import ProcessLog

# Python reserves the other sys.monitoring ids for debuggers, coverage.py and profilers.
_FREE_TOOL_IDS = (4, 3)


def follow(roots: list[str], followed: dict[str, list[int]], run_dir: str, log: ProcessLog) -> None:
    """`followed` has the files whose lines are wanted, and the lines whose parts are wanted too."""
    files = Files(roots, followed, run_dir, log)
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and isinstance(path := vars(module).get("__file__"), str):
            files.name_in_tree(path)
    sys.addaudithook(files.audit_hook())
    if (guarded := Path(run_dir, KEEP_OUT_FILE)).exists():
        keep_out(guarded)
    if followed:
        (_monitor if hasattr(sys, "monitoring") else _trace)(_Lines(files, followed, log))


class _Lines:
    def __init__(self, files: Files, followed: dict[str, list[int]], log: ProcessLog) -> None:
        self.files, self._log = files, log
        self.in_parts = {name: set(lines) for name, lines in followed.items()}
        self._counts: Counter[tuple[str, int]] = Counter()
        self._positions: dict[CodeType, list[Any]] = {}

    def note(self, name: str, line: int) -> bool:
        """False once the line has run twice, which is all that is asked."""
        self._counts[name, line] += 1
        if (count := self._counts[name, line]) <= 2:
            self._log.write(file=name, line=line, count=count)
        return count < 2

    def note_part(self, name: str, code: CodeType, offset: int) -> None:
        """Python 3.11 was the first to know where in its line an instruction is."""
        if code not in self._positions:
            self._positions[code] = list(getattr(code, "co_positions", list)())
        for first, last, start, end in self._positions[code][offset // 2 :][:1]:
            if first in self.in_parts[name] and start is not None:
                self._log.write(file=name, span=[first, start, last, end])


def _monitor(lines: _Lines) -> None:
    """Python 3.12 and later: an event costs nothing once it has been seen."""
    monitoring = vars(sys)["monitoring"]
    tool = next(tool for tool in _FREE_TOOL_IDS if monitoring.get_tool(tool) is None)
    events, name_of = monitoring.events, lines.files.followed_name

    def on_start(code: CodeType, offset: int) -> Any:
        if name := name_of(code):
            has_parts = any(line in lines.in_parts[name] for _, _, line in code.co_lines())
            monitoring.set_local_events(tool, code, events.LINE | events.INSTRUCTION * has_parts)
        return monitoring.DISABLE

    def on_line(code: CodeType, line: int) -> Any:
        return None if lines.note(str(name_of(code)), line) else monitoring.DISABLE

    def on_instruction(code: CodeType, offset: int) -> Any:
        lines.note_part(str(name_of(code)), code, offset)
        return monitoring.DISABLE

    monitoring.use_tool_id(tool, "converge")
    monitoring.register_callback(tool, events.PY_START, on_start)
    monitoring.register_callback(tool, events.LINE, on_line)
    monitoring.register_callback(tool, events.INSTRUCTION, on_instruction)
    monitoring.set_events(tool, events.PY_START)


def _trace(lines: _Lines) -> None:
    """Before Python 3.12, a trace function is called for every call, so it must be brief."""
    ignored: set[str] = set()
    tracers: dict[tuple[str, CodeType], Any] = {}  # Equal code may come from two files.

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename in ignored:
            return None
        code = frame.f_code
        if (name := lines.files.followed_name(code)) is None:
            if not code.co_filename.startswith("<string"):
                ignored.add(code.co_filename)
            return None
        if (name, code) not in tracers:
            tracers[name, code] = tracer_of(name, code)
        return tracers[name, code]

    def tracer_of(name: str, code: CodeType) -> Any:
        in_parts, done, offsets = lines.in_parts[name], set(), set()

        def on_event(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "line":
                line = frame.f_lineno
                if line not in done and not lines.note(name, line):
                    done.add(line)
                if in_parts:
                    frame.f_trace_opcodes = line in in_parts
            elif event == "opcode" and frame.f_lasti not in offsets:
                offsets.add(frame.f_lasti)
                lines.note_part(name, code, frame.f_lasti)
            return on_event

        return on_event

    execute = SourceFileLoader.exec_module

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        """Importing torch and the like takes far longer when traced, and runs none of the tree."""
        before = sys.gettrace()
        if before not in (None, on_call):  # A debugger has taken over.
            return execute(loader, module)
        wanted = on_call if lines.files.name_in_tree(str(loader.path)) else None
        sys.settrace(wanted)
        try:
            return execute(loader, module)
        finally:
            if sys.gettrace() is wanted:
                sys.settrace(before)

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]
    threading.settrace(on_call)
    sys.settrace(on_call)
