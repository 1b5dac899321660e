"""Reads the packages that a tree declares, in a lock, in requirements files and as a project."""

import configparser
import hashlib
import re
import tomllib
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement

from check_metrics import ConvergeError
from harness.runs.packages import canonical_name
from harness.runs.setup_script import setup_requirements
from harness.secrets import mask

MAIN = "main"  # the group that every installation has
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(.+)")
_EDITABLE = re.compile(r"^(-e|--editable)[ =]+")
_NAME_IN_LINK = re.compile(r"[#&]egg=([\w.-]+)|([\w.]+)-[^/]*\.whl\b|([\w.-]+?)-\d[^/]*\.tar\.gz\b")
_PYPI = "https://pypi.org/simple"
_ARCHIVES = (".whl", ".tar.gz")
_FAULTS = (OSError, ValueError, LookupError, TypeError, AttributeError, SyntaxError)


class UnreadablePackages(ConvergeError):
    """A file that declares packages is faulty."""


@dataclass(frozen=True)
class Declaration:
    name: str
    text: str  # as a requirements file would have it, with no marker
    group: str  # MAIN, or an extra, a dependency group or a further requirements file
    file: str  # its path in the tree
    options: tuple[str, ...] = ()  # the lines of a requirements file that say where to find it
    is_direct: bool = True  # Otherwise it holds only if something needs the package.
    # A lock has resolved what the package needs. With None, the installer must.
    needs: frozenset[str] | None = field(default=None, compare=False)
    hashes: str = field(default="", compare=False)
    digest: str = ""  # of an archive in the tree, which may be rebuilt under the same name

    @property
    def requirement(self) -> Requirement | None:
        """None for a link or a path, whose version cannot be known before it is installed."""
        try:
            parsed = Requirement(self.text)
        except InvalidRequirement:
            return None
        return None if parsed.url or self.text.endswith(_ARCHIVES) else parsed


@dataclass
class Declared:
    packages: list[Declaration] = field(default_factory=list)
    files: set[str] = field(default_factory=set)  # that were read, by their paths in the tree


def declaring_files(tree: Path, subfolder: Path) -> list[Path]:
    """Those of the folder where the trainer runs, and of the folders above it."""
    patterns = ["uv.lock", "pyproject.toml", "setup.cfg", "setup.py"]
    patterns += ["requirements*.txt", "requirements/*.txt"]
    folders = [tree / folder for folder in (subfolder, *subfolder.parents)]
    found = (path for at in folders for glob in patterns for path in sorted(at.glob(glob)))
    return [path for path in found if path.is_file()]


def read_declared(
    tree: Path, subfolder: Path, python: str, unchanged: Container[str] = ()
) -> Declared:
    """Leaves out what is not for this system or this version of Python, and the tree's own code.

    A faulty file may be meant for another tool. It is passed over if it is `unchanged`, and so are
    those that it includes.
    """
    markers = {"python_full_version": python, "python_version": python.rpartition(".")[0]}
    declared = Declared()
    for path in declaring_files(tree.resolve(), subfolder):
        reader = _Reader(tree.resolve(), markers)
        try:
            declared.packages += [reader.with_digest(each) for each in reader.read(path)]
        except (*_FAULTS, configparser.Error) as error:
            if all(name in unchanged for name in reader.files if (tree / name).exists()):
                continue
            reason = str(error).partition("\n")[0].rstrip(".")
            raise UnreadablePackages(f"{reader.name_of(path)} cannot be read: {reason}.") from None
        declared.files |= reader.files
    return declared


@dataclass
class _Reader:
    tree: Path
    markers: dict[str, str]
    files: set[str] = field(default_factory=set)

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.tree) if path.is_relative_to(self.tree) else path)

    def read(self, path: Path) -> Iterator[Declaration]:
        file = self.name_of(path)
        match path.name:
            case "uv.lock":
                return self._lock(tomllib.loads(self._text(path)), file)
            case "pyproject.toml":
                return self._project(tomllib.loads(self._text(path)), file)
            case "setup.cfg":
                return self._setup_config(self._text(path), file)
            case "setup.py":
                return self._setup_script(self._text(path), file)
        return self._requirements(path, MAIN if path.name == "requirements.txt" else file)

    def with_digest(self, package: Declaration) -> Declaration:
        if package.text.endswith(_ARCHIVES) and "://" not in package.text:
            for folder in ((self.tree / package.file).parent, self.tree):
                path = (folder / package.text).resolve()
                if path.is_file() and path.is_relative_to(self.tree):
                    self.files.add(self.name_of(path))
                    with path.open("rb") as file:
                        return replace(
                            package, digest=hashlib.file_digest(file, "sha256").hexdigest()
                        )
        return package

    def _text(self, path: Path) -> str:
        self.files.add(self.name_of(path))
        content = path.read_bytes()
        # PowerShell's `pip freeze >` writes UTF-16, which pip reads.
        return content.decode("utf-16" if content[:2] == b"\xff\xfe" else "utf-8-sig")

    def _applies(self, marker: str | None, extra: str = "") -> bool:
        return not marker or Marker(marker).evaluate(self.markers | {"extra": extra})

    def _named(self, line: str) -> tuple[str, str] | None:
        """The package's name, and the requirement without its marker."""
        text, *marker = re.split(r"\s+;|;\s" if "://" in line else ";", line, maxsplit=1)
        if not self._applies("".join(marker).strip()):
            return None
        text = text.strip()
        is_link = not re.match(r"[\w.\[\], -]+@", text) and re.search(r"/|^\.|\.whl$", text)
        if not is_link:
            try:
                parsed = Requirement(text)
            except InvalidRequirement:
                raise ValueError(f"`{mask(text):.200}` is not a requirement") from None
            parsed.name = canonical_name(parsed.name)
            return parsed.name, str(parsed)
        if "://" not in text and not text.endswith(_ARCHIVES):
            return None
        found = _NAME_IN_LINK.search(text)
        repository = re.sub(r"(\.git)?(@[^/]*)?(#.*)?$", "", text).rpartition("/")[2]
        return canonical_name(found[found.lastindex or 0] if found else repository), text

    def _requirements(self, path: Path, group: str) -> Iterator[Declaration]:
        lines = list(self._lines(path, is_direct=True, above=()))
        options = tuple(line for line, _, _ in lines if line.startswith("-"))
        for line, file, is_direct in lines:
            text, *flags = re.split(r"\s+(?=--)", line)
            if not line.startswith("-") and (named := self._named(text)):
                hashes = " ".join(flags)
                # A file with hashes must list every package, as a lock does.
                needs = frozenset[str]() if "--hash" in hashes else None
                yield Declaration(*named, group, file, options, is_direct, needs, hashes)

    def _lines(
        self, path: Path, is_direct: bool, above: tuple[Path, ...]
    ) -> Iterator[tuple[str, str, bool]]:
        if path in above:
            raise ValueError(f"{path.name} includes itself")
        for written in re.sub(r"\\\r?\n", " ", self._text(path)).splitlines():
            line = _EDITABLE.sub("", re.sub(r"(^|\s)#.*", "", written).strip())
            if (include := _INCLUDE.fullmatch(line)) and "://" not in line:
                requires = is_direct and include[1] in ("-r", "--requirement")
                inner = (path.parent / include[2]).resolve()
                yield from self._lines(inner, requires, (*above, path))
            elif line:
                yield line, self.name_of(path), is_direct

    def _project(self, document: dict[str, Any], file: str) -> Iterator[Declaration]:
        project = document.get("project", {})
        groups = project.get("optional-dependencies", {}) | document.get("dependency-groups", {})
        # The project's own name includes another extra, and uv takes some from other sources.
        sources = document.get("tool", {}).get("uv", {}).get("sources", {})
        skipped = set(map(canonical_name, [project.get("name", ""), *sources]))
        for group, lines in {**groups, MAIN: project.get("dependencies", [])}.items():
            for line in lines:
                named = self._named(line) if isinstance(line, str) else None
                if named and named[0] not in skipped:
                    yield Declaration(*named, group, file)
        dynamic = document.get("tool", {}).get("setuptools", {}).get("dynamic", {})
        listed = dynamic.get("optional-dependencies", {}) | {MAIN: dynamic.get("dependencies", {})}
        for group, source in listed.items():
            names = source.get("file", [])
            yield from self._listed_in([names] if isinstance(names, str) else names, group, file)

    def _listed_in(self, names: Iterable[str], group: str, file: str) -> Iterator[Declaration]:
        for name in names:
            yield from self._requirements((self.tree / file).parent / name.strip(), group)

    def _setup_config(self, text: str, file: str) -> Iterator[Declaration]:
        config = configparser.ConfigParser(interpolation=None, inline_comment_prefixes="#")
        config.read_dict({"options.extras_require": {}})
        config.read_string(text)
        main = config.get("options", "install_requires", fallback="")
        for group, value in {**config["options.extras_require"], MAIN: main}.items():
            if value.startswith("file:"):
                yield from self._listed_in(value.removeprefix("file:").split(","), group, file)
            else:
                yield from self._for_setuptools(value.splitlines(), group, file)

    def _setup_script(self, source: str, file: str) -> Iterator[Declaration]:
        for group, lines in setup_requirements(source, MAIN, otherwise=file).items():
            yield from self._for_setuptools(lines, group, file)

    def _for_setuptools(self, lines: list[str], group: str, file: str) -> Iterator[Declaration]:
        for line in lines:
            with suppress(ValueError):  # such as a blank line, or a piece of a longer text
                if named := self._named(line):
                    yield Declaration(*named, group, file)

    def _lock(self, document: dict[str, Any], file: str) -> Iterator[Declaration]:
        by_name: dict[str, list[dict[str, Any]]] = {}
        for package in document.get("package", []):
            by_name.setdefault(package["name"], []).append(package)
        for package in document.get("package", []):
            if "." not in (package["source"].get("editable"), package["source"].get("virtual")):
                continue
            own = f"{len(package['name'])}-{package['name']}"
            yield from self._locked(by_name, package.get("dependencies", []), MAIN, file, "")
            for kind, key in (("extra", "optional-dependencies"), ("group", "dev-dependencies")):
                for group, edges in package.get(key, {}).items():
                    # This is how uv's markers name an extra that conflicts with another.
                    yield from self._locked(by_name, edges, group, file, f"{kind}-{own}-{group}")

    def _locked(
        self,
        by_name: dict[str, list[dict[str, Any]]],
        direct: list[dict[str, Any]],
        group: str,
        file: str,
        extra: str,
    ) -> Iterator[Declaration]:
        """Walks the lock from a group's own dependencies, since it may hold several versions."""
        queue = [(edge, True) for edge in direct if self._applies(edge.get("marker"), extra)]
        seen = set()
        for edge, is_direct in queue:
            visit = edge["name"], *edge.get("extra", [])
            if visit in seen:
                continue
            seen.add(visit)
            pinned = {key: edge[key] for key in ("version", "source") if key in edge}.items()
            package = next(each for each in by_name[edge["name"]] if pinned <= each.items())
            edges = [*package.get("dependencies", [])]
            for name in edge.get("extra", []):
                edges += package.get("optional-dependencies", {}).get(name, [])
            edges = [each for each in edges if self._applies(each.get("marker"), extra)]
            pin = _pin(package)
            queue += [(each, is_direct and not pin) for each in edges]
            if pin:
                needs = frozenset(each["name"] for each in edges)
                yield Declaration(package["name"], pin[0], group, file, pin[1], is_direct, needs)


def _pin(package: dict[str, Any]) -> tuple[str, tuple[str, ...]] | None:
    """A locked package's requirement, and where to find it. None for a folder of source."""
    name, source = package["name"], package["source"]
    if registry := source.get("registry"):
        index = [f"--index-url {registry}"] if registry != _PYPI else []
        options = index if "://" in registry else ["--no-index", f"--find-links {registry}"]
        return f"{name}=={package['version']}", tuple(options)
    if link := source.get("git"):
        inner = re.search(r"subdirectory=[^&#]+", link)
        repository, commit = re.split(r"[?#]", link)[0], link.rpartition("#")[2]
        return f"{name} @ git+{repository}@{commit}{f'#{inner[0]}' if inner else ''}", ()
    if link := source.get("url"):
        return f"{name} @ {link}", ()
    return (
        (f"./{source['path']}" if source["path"][0] != "/" else source["path"], ())
        if "path" in source
        else None
    )
