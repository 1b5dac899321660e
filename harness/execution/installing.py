"""Builds the environments that sides need, and keeps them under `$CONVERGE_HOME/environments`."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from harness.execution.environments import NoEnvironment, layer_in, mixed_layer, new_layer, state_of
from harness.execution.package_links import packages_in
from harness.launchers.base import Job
from harness.launchers.locks import try_lock
from harness.recipe.identity import fingerprint
from harness.recipe.tree import Environment
from harness.runs.declared import Declaration
from harness.runs.environment import in_environment
from harness.runs.installed import Lack
from harness.secrets import Secrets

FOLDER = "environments"
TIMEOUT_SECONDS = 2 * 3600  # A package may have to compile CUDA kernels.
_LAST_LINES = 12
_LOCAL_PATH = re.compile(r"(-f[ =]*|--find-links[ =]+|)(?!-)((?:(?!://| @ ).)+)")
_TOKEN_IN_URL = re.compile(r"(?<=[/=])(?=[\w-]*[A-Z\d])[\w-]{12,}(?![\w.:-])")


def environment_with(
    lack: Lack, python: Path, home: Path, trees: Sequence[Path], tell: Callable[[str], None]
) -> Environment:
    """A layer on `python` that makes up for the lack. Relative paths are looked for in `trees`."""
    wanted = [[each.text, each.options, each.hashes, each.digest] for each in lack.install]
    key = [state_of(python), wanted, sorted(lack.hide), lack.constraints]

    def build(folder: Path) -> None:
        # Packages that come from different indexes are installed apart, and locked ones first.
        batches: dict[tuple[bool, tuple[str, ...]], list[Declaration]] = {}
        for each in lack.install:
            batches.setdefault((each.needs is None, each.options), []).append(each)
        with new_layer(python, folder, lack.hide) as layer:
            for (resolves, _), batch in sorted(batches.items()):
                tell(f"Installing {', '.join(dict.fromkeys(each.name for each in batch))}.")
                others = [each for each in lack.install if each not in batch]
                pins = [f"{each.name}{r.specifier}" for each in others if (r := each.requirement)]
                _install(layer, batch, [*lack.constraints, *pins] if resolves else None, trees)
            # A link need not name its package. pip skips one whose version it has, from anywhere.
            links = [each for each in lack.install if not each.requirement]
            found = packages_in([*folder.glob("lib/*/site-packages")])
            for link in (each for each in links if each.name not in found):
                _install(layer, [link], None, trees, "--force-reinstall")

    return layer_in(_built_once(home, key, build), python)


def mixture(python: Path, donor: Path, names: Collection[str], home: Path) -> Path:
    """An interpreter with the packages of `python`, but for those that it takes from `donor`."""
    key = [state_of(python), state_of(donor), sorted(names)]
    folder = _built_once(home, key, lambda folder: mixed_layer(python, donor, names, folder))
    return layer_in(folder, python).python


def _built_once(home: Path, key: object, build: Callable[[Path], None]) -> Path:
    folder = home / FOLDER / fingerprint({"key": key})
    ready = folder.with_suffix(".ready")  # `converge prune` reads its time as the last use.
    folder.parent.mkdir(parents=True, exist_ok=True)
    while (lock := try_lock(folder.with_suffix(".lock"))) is None:
        time.sleep(0.1)
    try:
        if not (ready.exists() and folder.exists()):
            ready.unlink(missing_ok=True)
            build(folder)
        ready.touch()
    finally:
        if not ready.exists():
            shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)
    return folder


def _install(
    layer: Environment,
    batch: list[Declaration],
    constraints: list[str] | None,
    trees: Sequence[Path],
    *flags: str,
) -> None:
    """With no constraints, the batch is resolved already."""
    places = [(tree / batch[0].file).parent for tree in trees] + [*trees]
    lines = [_with_whole_path(option, places) for option in batch[0].options]
    lines += [f"{_with_whole_path(each.text, places)} {each.hashes}" for each in batch]
    # They may hold a password, so they go in a file that only we can read, and not for long.
    listing, limits = layer.folder / "wanted.txt", layer.folder / "constraints.txt"
    listing.touch(0o600)
    listing.write_text("\n".join(dict.fromkeys(lines)), encoding="utf-8")
    limits.write_text("\n".join(constraints or []), encoding="utf-8")
    command = [*_installer(layer), *flags, "-r", str(listing)]
    command += ["--no-deps"] if constraints is None else ["-c", str(limits)]
    job = in_environment(Job("", command, {}, trees[0], layer.folder, Path(), 1, 0, None), layer)
    try:
        done = subprocess.run(
            job.command,
            cwd=job.cwd,
            env=os.environ | job.env | {"PYTHONPATH": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise NoEnvironment("The installer had not finished after two hours.") from None
    finally:
        listing.unlink()
    if done.returncode:
        said = [line for line in _masked(done.stdout, lines).splitlines() if line.strip()]
        names = ", ".join(dict.fromkeys(each.name for each in batch))
        raise NoEnvironment(f"{names:.200} could not be installed.", said[-_LAST_LINES:])


def _masked(output: str, lines: list[str]) -> str:
    """A private index may take its token in any part of a URL, and under any name."""
    variables = re.findall(r"\$\{(\w+)\}", "\n".join(lines))
    settings = [value for name, value in os.environ.items() if name.startswith(("PIP_", "UV_"))]
    urls = re.findall(r"https?://\S+", "\n".join([output, *lines, *settings]))
    tokens = [{"token": token} for url in urls for token in _TOKEN_IN_URL.findall(url)]
    return Secrets([*lines, *tokens], variables).mask(output)


def _installer(layer: Environment) -> list[str]:
    """uv and pip do not read each other's settings, so it is the one that the user goes by."""
    settings = layer.parent.parent.parent / "pyvenv.cfg"
    is_from_uv = settings.is_file() and re.search(r"^uv *=", settings.read_text(), re.MULTILINE)
    if is_from_uv and (uv := shutil.which("uv")):
        return [uv, "pip", "install"]
    # Python compiles the modules that the trainer imports, which are few.
    return ["pip", "install", "--no-compile", "--no-input", "--no-warn-conflicts"]


def _with_whole_path(line: str, places: Sequence[Path]) -> str:
    """A folder of wheels may be in the side's tree, or only in or beside the user's checkout."""
    found = _LOCAL_PATH.fullmatch(line)
    if not found or not (found[1] or line.endswith((".whl", ".tar.gz"))):
        return line
    paths = (place / found[2].strip("\"'") for place in places)
    there = next((path for path in paths if path.exists()), None)
    return f"{found[1]}{there.resolve().as_uri()}" if there else line
