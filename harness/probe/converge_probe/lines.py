"""Records the files that a process loads, reads and writes, and the lines that it runs of some."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import threading
from collections import Counter
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from .log import ProcessLog

# Python reserves the other sys.monitoring ids for debuggers, coverage.py and profilers.
_FREE_TOOL_IDS = (4, 3)
_WRITING = os.O_WRONLY | os.O_RDWR
_SITE = re.compile(r".*/(site|dist)-packages/")
# Under `uv run`, Ray gives its workers a copy of the folder that the job runs in.
_RAY_COPY = re.compile(r".*/runtime_resources/working_dir_files/[^/]+/")
_MAX_PATHS = 20_000  # A data set may have a file for each example.


def follow(roots: list[str], followed: dict[str, list[int]], run_dir: str, log: ProcessLog) -> None:
    """`followed` has the files whose lines are wanted, and the lines whose parts are wanted too."""
    files = _Files(roots, followed, run_dir, log)
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and isinstance(path := vars(module).get("__file__"), str):
            files.name_in_tree(path)
    sys.addaudithook(files.audit_hook())
    if followed:
        (_monitor if hasattr(sys, "monitoring") else _trace)(_Lines(files, followed, log))


class _Files:
    def __init__(
        self, roots: list[str], followed: dict[str, list[int]], run_dir: str, log: ProcessLog
    ) -> None:
        self._roots = [os.path.realpath(root).rstrip(os.sep) + os.sep for root in roots]
        self._log, self._followed = log, followed
        self._names: dict[str, str | None] = {}
        self._opened: set[tuple[str, bool]] = set()
        self._sites: set[str] = set()
        self._file_names = {name.rpartition("/")[2] for name in followed}
        stdlib = os.path.realpath(os.__file__).rpartition(os.sep)[0]
        self._unwatched = ("/proc/", "/sys/", "/dev/", run_dir + os.sep, stdlib + os.sep)
        # Text that is given to `exec` has no file name, so it is recognised by its content.
        self._by_text: dict[bytes, str] = {}
        for name in followed:
            with contextlib.suppress(OSError):
                self._by_text[_plain(Path(self._roots[0], name).read_bytes())] = name
        self._compiled: str | None = None
        self._unnamed: dict[int, tuple[CodeType, str]] = {}

    def name_in_tree(self, filename: str) -> str | None:
        """For a file of code. It is logged the first time that it is asked for."""
        if filename not in self._names:
            self._names[filename] = None
            with self._log.guard("record the files that ran"):
                self._names[filename] = self._loaded(filename)
        return self._names[filename]

    def followed_name(self, code: CodeType) -> str | None:
        if id(code) in self._unnamed:
            return self._unnamed[id(code)][1]
        name = self.name_in_tree(code.co_filename)
        return name if name in self._followed else None

    def audit_hook(self) -> Any:
        handlers = {
            "exec": self._on_exec,
            "compile": self._on_compile,
            "open": self._on_open,
            "import": lambda module, path, *rest: path and self.name_in_tree(path),
            "ctypes.dlopen": lambda path: (
                path and "/" in str(path) and self.name_in_tree(str(path))
            ),
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                with contextlib.suppress(Exception):
                    handlers[event](*arguments)  # type: ignore[operator]

        return hook

    def _loaded(self, filename: str) -> str | None:
        if site := _SITE.match(filename):
            if site[0] not in self._sites:
                self._sites.add(site[0])
                self._log.write(site=site[0])
            # There are thousands, and only a copy of a changed file is of interest.
            if filename.rpartition(os.sep)[2] in self._file_names:
                self._log.write(loaded=filename)
        elif not filename.startswith("<"):
            path = os.path.realpath(filename)
            if name := self._relative(path):
                self._log.write(file=name)
                return name
            if not path.startswith(self._unwatched):
                self._log.write(loaded=path)
        return None

    def _relative(self, path: str) -> str | None:
        if shipped := _RAY_COPY.match(path):
            return path[shipped.end() :]
        return next((path[len(root) :] for root in self._roots if path.startswith(root)), None)

    def _on_compile(self, source: Any, filename: Any) -> None:
        is_text = isinstance(source, (str, bytes)) and self._by_text
        self._compiled = self._by_text.get(_plain(source)) if is_text else None

    def _on_exec(self, code: CodeType) -> None:
        """Python raises this for each script and module, however it is loaded."""
        name, self._compiled = self._compiled, None
        if name and code.co_filename.startswith("<"):
            parts = [code]
            for part in parts:
                self._unnamed[id(part)] = part, name
                parts.extend(inner for inner in part.co_consts if isinstance(inner, CodeType))
        self.name_in_tree(code.co_filename)

    def _on_open(self, file: Any, mode: Any, flags: int) -> None:
        given, writes = os.fsdecode(file), bool(flags & _WRITING)
        if given.startswith(self._unwatched) or _SITE.match(given) or "__pycache__" in given:
            return
        path = os.path.abspath(given)  # noqa: PTH100  (links are resolved below)
        if (path, writes) in self._opened or len(self._opened) > _MAX_PATHS:
            return
        self._opened.add((path, writes))
        if (name := self._relative(path)) and not writes:
            self._log.write(file=name)
        real = os.path.realpath(path)
        if not (self._relative(real) or real.startswith(self._unwatched)):
            self._log.write(**{"wrote" if writes else "read": real})


def _plain(source: str | bytes) -> bytes:
    content = source.encode(errors="replace") if isinstance(source, str) else source
    return content.replace(b"\r\n", b"\n").strip()


class _Lines:
    def __init__(self, files: _Files, followed: dict[str, list[int]], log: ProcessLog) -> None:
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
