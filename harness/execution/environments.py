"""Layers: light virtual environments that inherit a parent's packages and never change them.

A layer reads the parent's packages through a `.pth` file. Installers take no notice of that, so
while they run, the layer holds a stub for each inherited package: its metadata and no code. They
then install only what differs, and to uninstall a package they delete its stub.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from check_metrics import ConvergeError
from harness.recipe.tree import Environment
from harness.runs.packages import TIMEOUT_SECONDS, canonical_name

# Python reads these files in order, and what is installed in the layer must come first.
_PATH_FILE = "zzz_inherited.pth"
_STUB_FILES = ("METADATA", "direct_url.json")
_STUB_MARK = b"inherited-by-layer,,\n"
_MAX_SHEBANG = 127
_PYTHON_SHEBANG = re.compile(
    rb"#!(?:/bin/sh\n'''exec' [^\n]*\n' '''|[^\n]*/(?:python|pypy)[\d.]*t?(?: -\w+)?)\n"
)
_RUN_PIP = b"import runpy\nrunpy.run_module('pip', run_name='__main__')\n"

_DESCRIBE = """
import json, os, sys, sysconfig
print("\\n" + json.dumps({
    "base": os.path.realpath(sys._base_executable),
    "version": "%d.%d.%d" % sys.version_info[:3],
    "library": os.path.relpath(sysconfig.get_path("stdlib"), sys.base_prefix),
    "stdlib": sysconfig.get_path("stdlib"),
    "scripts": sysconfig.get_path("scripts"),
    "sites": [p for p in sys.path if p.endswith("-packages") and os.path.isdir(p)],
}))
"""


class NoEnvironment(ConvergeError):
    """An environment could not be made."""


@dataclass(frozen=True)
class _Parent:
    base: str  # the interpreter itself, outside any virtual environment
    version: str
    library: str  # such as lib/python3.11
    stdlib: str
    scripts: str
    sites: list[str]


@contextmanager
def new_layer(python: Path, folder: Path) -> Iterator[Environment]:
    """Makes a layer on `python`, in place of whatever `folder` held. Install inside the block.

    The layer cannot be moved, and is out of date once the parent's packages change.
    """
    parent = _describe(python)
    shutil.rmtree(folder, ignore_errors=True)
    site = folder / "lib" / Path(parent.library).name / "site-packages"
    site.mkdir(parents=True)
    _write_programs(parent, folder)
    packages = _installed(parent.sites)
    # An environment that uv made has no pip, and the next one on PATH belongs to another.
    bundled = Path(parent.stdlib, "ensurepip", "_bundled").glob("pip-*.whl")
    wheels = [] if "pip" in packages else list(bundled)
    _inherit(site, parent.sites, wheels)
    for metadata in packages.values():
        _write_stub(metadata, site / metadata.name)
    try:
        yield layer_in(folder, python)
    finally:
        # uv makes the folder afresh if the project needs another version of Python.
        if (site / _PATH_FILE).exists():
            gone = [info for info in packages.values() if not _remove_stub(site / info.name)]
            if gone:
                view = folder / "inherited" / "site-packages"
                _link_all_but(gone, packages.values(), parent.sites, view)
                _inherit(site, [str(view)], wheels)


def layer_in(folder: Path, parent: Path) -> Environment:
    """A layer that was made earlier."""
    return Environment.at(folder / "bin" / "python", parent)


def _describe(python: Path) -> _Parent:
    try:
        printed = subprocess.run(
            [python, "-E", "-c", _DESCRIBE],
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
            check=True,
        ).stdout
        return _Parent(**json.loads(printed.strip().rpartition(b"\n")[2]))
    except (OSError, ValueError, subprocess.SubprocessError):
        raise NoEnvironment(f"{python} does not run as Python 3. Check that path.") from None


def _write_programs(parent: _Parent, folder: Path) -> None:
    """The interpreter, and a copy of each of the parent's scripts that runs under it."""
    home = Path(parent.base).parent
    (folder / "pyvenv.cfg").write_text(
        f"home = {home}\ninclude-system-site-packages = false\nversion = {parent.version}\n"
    )
    (programs := folder / "bin").mkdir()
    minor = parent.version.rpartition(".")[0]
    scripts = dict(_python_scripts(Path(parent.scripts)))
    scripts |= {f"pip{suffix}": _RUN_PIP for suffix in ("", "3", minor)}
    for suffix in ("", "3", minor):
        (programs / f"python{suffix}").symlink_to(parent.base)
    python = str(programs / "python")
    shebang = f"#!{python}\n"
    if len(shebang) > _MAX_SHEBANG or " " in python:
        shebang = f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n"
    for name, code in scripts.items():
        # Exclusive, so that nothing is ever written through a link to the interpreter.
        with suppress(FileExistsError), (programs / name).open("xb") as file:
            file.write(os.fsencode(shebang) + code)
            os.fchmod(file.fileno(), 0o755)


def _python_scripts(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Other programs are still found in the parent's folder, further along PATH."""
    for path in folder.glob("*"):
        with suppress(OSError), path.open("rb") as file:
            if found := _PYTHON_SHEBANG.match(start := file.read(4096)):
                yield path.name, start[found.end() :] + file.read()


def _installed(sites: list[str]) -> dict[str, Path]:
    """The metadata folder of each package. Of two copies, the first is the one that is imported."""
    found = (info for site in reversed(sites) for info in Path(site).glob("*.dist-info"))
    return {canonical_name(info.name.partition("-")[0]): info for info in found}


def _inherit(site: Path, folders: list[str], wheels: list[Path]) -> None:
    lines = [f"import site; site.addsitedir({folder!a})" for folder in folders]
    lines += [f"import sys; sys.path.append({str(wheel)!a})" for wheel in wheels]
    (site / _PATH_FILE).write_text("\n".join(lines) + "\n")


def _write_stub(metadata: Path, stub: Path) -> None:
    stub.mkdir()
    for name in _STUB_FILES:
        with suppress(FileNotFoundError):
            (stub / name).write_bytes((metadata / name).read_bytes())
    listed = "".join(f"{stub.name}/{name},,\n" for name in (*_STUB_FILES, "RECORD"))
    (stub / "RECORD").write_bytes(_STUB_MARK + listed.encode())


def _remove_stub(stub: Path) -> bool:
    """False if an installer has removed it, or put a real package in its place."""
    with suppress(FileNotFoundError):
        if (stub / "RECORD").read_bytes().startswith(_STUB_MARK):
            shutil.rmtree(stub)
            return True
    return False


def _link_all_but(gone: list[Path], packages: Iterable[Path], sites: list[str], view: Path) -> None:
    """Shows the parent's folders without the packages that were removed or replaced."""
    needed = {name for info in packages if info not in gone for name in _top_level(info)}
    hidden = {_PATH_FILE, *(name for info in gone for name in _top_level(info))} - needed
    view.mkdir(parents=True)
    for entry in (entry for site in sites for entry in Path(site).iterdir()):
        if entry.name not in hidden:
            with suppress(FileExistsError):
                (view / entry.name).symlink_to(entry)


def _top_level(metadata: Path) -> set[str]:
    """The files and folders that a package has directly under site-packages."""
    names = {metadata.name}
    with suppress(FileNotFoundError):
        record = (metadata / "RECORD").read_text("utf-8", errors="replace")
        names.update(re.findall(r"^[^/,\n]+", record, re.MULTILINE))
    return names
