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
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from check_metrics import ConvergeError
from harness.execution.package_links import link_packages, packages_in
from harness.recipe.tree import Environment
from harness.runs.installed import Installed
from harness.runs.packages import LAYER_FILE, TIMEOUT_SECONDS

_STUB_FILES = ("METADATA", "direct_url.json")
_STUB_MARK = b"inherited-by-layer,,\n"
_MAX_SHEBANG = 127
_PYTHON_SHEBANG = re.compile(
    rb"#!(?:/bin/sh\n'''exec' [^\n]*\n' '''|[^\n]*/(?:python|pypy)[\d.]*t?(?: -\w+)?)\n"
)
_RUN_PIP = b"import runpy\nrunpy.run_module('pip', run_name='__main__')\n"

_DESCRIBE = """
import sys
sys.path[:] = filter(None, sys.path)
import json, os, sysconfig
print("\\n" + json.dumps({
    "base": os.path.realpath(sys._base_executable),
    "version": "%d.%d.%d" % sys.version_info[:3],
    "stdlib": sysconfig.get_path("stdlib"),
    "scripts": sysconfig.get_path("scripts"),
    "sites": [p for p in sys.path if p.endswith("-packages") and os.path.isdir(p)],
}))
"""


class NoEnvironment(ConvergeError):
    """An environment could not be made."""

    def __init__(self, reason: str, log_tail: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.log_tail = list(log_tail)


@dataclass(frozen=True)
class _Parent:
    base: str  # the interpreter itself, outside any virtual environment
    version: str
    stdlib: str
    scripts: str
    sites: list[str]

    @property
    def folders(self) -> list[Path]:
        return [*map(Path, self.sites)]


@contextmanager
def new_layer(python: Path, folder: Path, hide: Collection[str] = ()) -> Iterator[Environment]:
    """Makes a layer on `python`, in place of whatever `folder` held. Install inside the block.

    The layer cannot be moved, and is out of date once the parent's packages change.
    """
    parent = _describe(python)
    site = _create(parent, folder)
    packages = packages_in(parent.folders)
    stubs = {name: site / info.name for name, info in packages.items() if name not in hide}
    _inherit(parent, site, parent.folders)
    if hide:  # pip would otherwise see the parent's copy, and install none.
        _show_only({name: packages[name] for name in stubs}, parent, site)
    for name, stub in stubs.items():
        _write_stub(packages[name], stub)
    try:
        yield layer_in(folder, python)
    finally:
        # uv makes the folder afresh if the project needs another version of Python.
        if (site / LAYER_FILE).exists():
            kept = {name: packages[name] for name, stub in stubs.items() if _remove_stub(stub)}
            if kept != packages:
                _show_only(kept | packages_in([site]), parent, site)


def bare_layer(python: Path, folder: Path) -> None:
    """A layer with no stubs, for a job that both installs and trains. uv may install more there."""
    parent = _describe(python)
    _inherit(parent, _create(parent, folder), parent.folders)


def mixed_layer(python: Path, donor: Path, names: Collection[str], folder: Path) -> None:
    """A layer on `python` that has these packages as `donor` has them, or lacks them."""
    parent = _describe(python)
    own, given = packages_in(parent.folders), packages_in(_describe(donor).folders)
    chosen = {name: info for name, info in own.items() if name not in names}
    chosen |= {name: info for name, info in given.items() if name in names}
    _show_only(chosen, parent, _create(parent, folder))


def installed_in(python: Path) -> dict[str, Installed]:
    """With the interpreter itself, under `python`."""
    parent = _describe(python)
    found = packages_in(parent.folders).items()
    packages = {name: Installed.read(info, parent.version) for name, info in found}
    return packages | {"python": Installed(parent.version)}


def version_of(python: Path) -> str:
    return _describe(python).version


def state_of(python: Path) -> list[object]:
    """It changes when a package is installed or removed."""
    parent = _describe(python)
    return [
        parent.base,
        [[str(site), sorted(map(str, site.glob("*-info")))] for site in parent.folders],
    ]


def layer_in(folder: Path, parent: Path) -> Environment:
    """A layer that was made earlier."""
    return Environment.at(folder / "bin" / "python", parent)


def _describe(python: Path) -> _Parent:
    try:
        printed = subprocess.run(
            [python, "-E", "-c", _DESCRIBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
            check=True,
        ).stdout
        return _Parent(**json.loads(printed.strip().rpartition(b"\n")[2]))
    except (OSError, ValueError, subprocess.SubprocessError):
        raise NoEnvironment(f"{python} does not run as Python 3. Check that path.") from None


def _create(parent: _Parent, folder: Path) -> Path:
    """Makes an empty virtual environment, and returns its folder for packages."""
    shutil.rmtree(folder, ignore_errors=True)
    site = folder / "lib" / Path(parent.stdlib).name / "site-packages"
    site.mkdir(parents=True)
    home = Path(parent.base).parent
    settings = f"home = {home}\ninclude-system-site-packages = false\nversion = {parent.version}\n"
    (folder / "pyvenv.cfg").write_text(settings)
    _write_programs(parent, folder / "bin")
    return site


def _write_programs(parent: _Parent, programs: Path) -> None:
    """The interpreter, and a copy of each of the parent's scripts that runs under it."""
    programs.mkdir()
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


def _show_only(packages: dict[str, Path], parent: _Parent, site: Path) -> None:
    view = site.parents[2] / "inherited" / "site-packages"
    shutil.rmtree(view, ignore_errors=True)
    link_packages(set(packages.values()), parent.folders, view, without=LAYER_FILE)
    _inherit(parent, site, [view])


def _inherit(parent: _Parent, site: Path, folders: list[Path]) -> None:
    lines = [f"import site; site.addsitedir({str(folder)!a})" for folder in folders]
    # An environment that uv made has no pip, and the next one on PATH belongs to another.
    if not any((folder / "pip").exists() for folder in folders):
        wheels = Path(parent.stdlib, "ensurepip", "_bundled").glob("pip-*.whl")
        lines += [f"import sys; sys.path.append({str(wheel)!a})" for wheel in wheels]
    (site / LAYER_FILE).write_text("\n".join(lines) + "\n")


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
