"""The packages that an environment has, and what must change for it to suit a side."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from harness.runs.declared import MAIN, Declaration
from harness.runs.packages import canonical_name


@dataclass(frozen=True)
class Installed:
    version: str
    requires: tuple[Requirement, ...] = ()  # without its extras
    commit: str | None = None  # if it came from git

    @classmethod
    def read(cls, metadata: Path, python: str) -> "Installed":
        package = PathDistribution(metadata)
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        markers = {"python_full_version": python, "python_version": python.rpartition(".")[0]}
        requires = []
        # A project that was installed from its folder lists what only one of its commits needs.
        for line in [] if "dir_info" in origin else package.requires or []:
            with suppress(InvalidRequirement):
                wanted = Requirement(line)
                if not wanted.marker or wanted.marker.evaluate(markers | {"extra": ""}):
                    wanted.name = canonical_name(wanted.name)
                    requires.append(wanted)
        version = metadata.stem.partition("-")[2]
        return cls(version, tuple(requires), origin.get("vcs_info", {}).get("commit_id"))

    def satisfies(self, requirement: Requirement) -> bool:
        return requirement.specifier.contains(self.version, prereleases=True)


@dataclass
class Lack:
    """How an environment falls short of what a side declares."""

    install: list[Declaration] = field(default_factory=list)
    hide: set[str] = field(default_factory=set)  # the packages that it must not inherit
    constraints: list[str] = field(default_factory=list)  # which must still hold afterwards
    untried: list[Declaration] = field(default_factory=list)  # changed, but not in use here

    def __bool__(self) -> bool:
        return bool(self.install or self.hide)


def lack_of(
    own: Sequence[Declaration],
    others: Sequence[Sequence[Declaration]],
    installed: Mapping[str, Installed],
) -> Lack:
    """A package that all sides declare alike stays at its installed version, whatever that is."""
    sides = [own, *others]
    shared = set(own).intersection(*others)
    changed = {each for side in sides for each in side} - shared
    groups = _groups_in_use(shared, changed, installed)
    theirs = [each for each in changed - set(own) if each.group in groups]
    used = [each for each in own if each.group in groups]
    locked = {each.name: each for each in used if each.needs is not None}
    lack = Lack(untried=sorted((e for e in changed if e.group not in groups), key=str))
    if not any(each.group in groups for each in changed):
        return lack
    for each in used:
        if _lock_settles(each, locked.get(each.name)):
            continue
        have = installed.get(each.name)
        rivals = [rival for rival in theirs if rival.name == each.name]
        if have and each in changed and not _suits(have, each, rivals):
            lack.install.append(each)
            lack.hide.add(each.name)
        elif each.is_direct and (not have or (each in changed and _extras(each))):
            lack.install.append(each)
        elif (wanted := each.requirement) and (not have or have.satisfies(wanted)):
            lack.constraints.append(f"{each.name}{wanted.specifier}")
    for each in lack.install:  # It grows as it is read.
        taken = installed.keys() | {chosen.name for chosen in lack.install}
        lack.install += [
            locked[name] for name in sorted((each.needs or set()) - taken & locked.keys())
        ]
    dropped = {each.name for each in theirs if each.is_direct or each.needs is not None}
    lack.hide |= _needless(dropped - {each.name for each in used}, lack.hide, installed)
    return lack


def _groups_in_use(
    shared: set[Declaration], changed: set[Declaration], installed: Mapping[str, Installed]
) -> set[str]:
    """An extra is taken to be in use if the environment has what both sides list under it."""
    present = [each for each in shared | changed if each.is_direct and each.name in installed]
    unused = {each.group for each in shared if each.is_direct and each.name not in installed}
    # Extras such as `cpu` and `cuda` pin the same package, and the installed version tells which.
    pins = [(each, wanted) for each in present if (wanted := each.requirement) and _is_pin(wanted)]
    met = {(each.group, each.name) for each, pin in pins if installed[each.name].satisfies(pin)}
    names = {name for _, name in met}
    unused |= {e.group for e, _ in pins if e.name in names and (e.group, e.name) not in met}
    return {each.group for each in present} - unused | {MAIN}


def _lock_settles(declaration: Declaration, locked: Declaration | None) -> bool:
    """A lock that is out of date does not, and the installer then gets both."""
    if locked is None or declaration.needs is not None:
        return False
    wanted, version = declaration.requirement, locked.text.partition("==")[2]
    return not (wanted and version) or Installed(version).satisfies(wanted)


def _suits(have: Installed, declaration: Declaration, rivals: list[Declaration]) -> bool:
    wanted = declaration.requirement
    if wanted is None:
        return bool(have.commit and have.commit in declaration.text)
    if _is_pin(wanted):
        return have.satisfies(wanted) and not have.commit
    # Whoever lifts a ceiling means to try the newer release, though the older still fits.
    others = [other for rival in rivals if (other := rival.requirement) and have.satisfies(other)]
    return have.satisfies(wanted) and not any(_reaches_higher(wanted, o, have) for o in others)


def _is_pin(wanted: Requirement) -> bool:
    return any(spec.operator == "==" and "*" not in spec.version for spec in wanted.specifier)


def _reaches_higher(own: Requirement, other: Requirement, have: Installed) -> bool:
    """Whether it admits a release, newer than the installed one, that the other rules out."""
    edges = re.findall(r"\d+(?:\.\d+)*", f"{own.specifier} {other.specifier}")
    tried = [*edges, *(f"{edge}.0.0.0.1" for edge in edges), "1000000"]
    newer = (version for version in tried if Version(version) > Version(have.version))
    return any(version in own.specifier and version not in other.specifier for version in newer)


def _extras(declaration: Declaration) -> set[str]:
    return wanted.extras if (wanted := declaration.requirement) else set()


def _needless(
    names: Iterable[str], replaced: set[str], installed: Mapping[str, Installed]
) -> set[str]:
    """Those of the packages that nothing else requires. The installer sees to the replaced."""
    needless = installed.keys() & names
    while needed := needless & {
        requirement.name
        for name, package in installed.items()
        if name not in needless | replaced
        for requirement in package.requires
    }:
        needless -= needed
    return needless
