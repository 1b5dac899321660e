"""Records the files that a process loads, reads and writes, and keeps it out of the checkout."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .log import ProcessLog

_WRITING = os.O_WRONLY | os.O_RDWR
_SITE = re.compile(r".*/(site|dist)-packages/")
# Under `uv run`, Ray gives its workers a copy of the folder that the job runs in.
_RAY_COPY = re.compile(r".*/runtime_resources/working_dir_files/[^/]+/")
# In the run folder of a side: the checkout's path, and then the paths that may be written.
KEEP_OUT_FILE = "probe-code/keep-out.txt"
_CHECKPOINT_SUFFIXES = {".pt", ".pth", ".ckpt", ".safetensors", ".distcp", ".bin", ".npz", ".pkl"}
_DISPOSABLE = re.compile(r"/\.|cache|^/dev/")
_MAX_PATHS = 20_000  # A data set may have a file for each example.
# Audit events that change files, and which of their arguments name those.
_CHANGES = {
    "open": (0,),
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rename": (0, 1),
    "os.truncate": (0,),
    "shutil.rmtree": (0,),
}


def keep_out(rules: Path) -> None:
    """Makes it fail to change the user's checkout, or a checkpoint that was there before."""
    checkout, *others = rules.read_text("utf-8").splitlines()
    allowed, started = tuple(others), rules.stat().st_ctime_ns

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _CHANGES or (event == "open" and not arguments[2] & _WRITING):
            return
        for given in (
            arguments[at] for at in _CHANGES[event] if not isinstance(arguments[at], int)
        ):
            path = os.path.abspath(os.fsdecode(given)) + os.sep  # noqa: PTH100  (links are ours)
            if path.startswith(allowed) or "/__pycache__/" in path or _SITE.match(path):
                continue
            # Not an OSError, which os.makedirs would take for a folder that exists.
            if path.startswith(checkout):
                raise RuntimeError(
                    f"A comparison may not write to {path[:-1]}, which is in your checkout. "
                    "Use a relative path or the run's folder, or list it under compare.inputs."
                )
            if event != "os.mkdir" and (old := _checkpoint_in(Path(path), started)):
                raise RuntimeError(
                    f"A comparison may not overwrite or delete {old}, which it did not make. "
                    "Save in the run's folder, and keep prepared data in $CONVERGE_CACHE_DIR."
                )

    sys.addaudithook(hook)


def _checkpoint_in(path: Path, before: int) -> Path | None:
    if _DISPOSABLE.search(str(path)) or _RAY_COPY.match(str(path)):
        return None
    with contextlib.suppress(OSError):
        for file in path.rglob("*") if path.is_dir() else [path]:
            if file.suffix in _CHECKPOINT_SUFFIXES and file.stat().st_ctime_ns < before:
                return file
    return None


def announce_writes(module: ModuleType, name: str, parameter: str) -> None:
    """For a function that opens its second argument in C++ or Rust, unseen by an audit hook."""
    if (save := getattr(module, name, None)) is None:
        return

    @functools.wraps(save)
    def announced(*arguments: Any, **keywords: Any) -> Any:
        path = arguments[1] if len(arguments) > 1 else keywords.get(parameter)
        if isinstance(path, (str, os.PathLike)):
            sys.audit("open", os.fspath(path), "w", os.O_WRONLY)
        return save(*arguments, **keywords)

    # Pickle finds a function by the module that defined it.
    for holder in (module, sys.modules.get(save.__module__, module)):
        setattr(holder, name, announced)


class Files:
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
            # A file's time of access tells the harness that the trainer read it.
            flags = os.O_RDONLY | getattr(os, "O_NOATIME", 0)
            with contextlib.suppress(OSError):  # noqa: SIM117
                with os.fdopen(os.open(self._roots[0] + name, flags), "rb") as file:
                    self._by_text[_plain(file.read())] = name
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
