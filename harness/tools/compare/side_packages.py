"""Gives a side the packages that it declares, where they differ from another side's."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from harness.execution.environments import NoEnvironment, installed_in, version_of
from harness.execution.events import Notice
from harness.execution.installing import environment_with, mixture
from harness.execution.runner import runs_our_software
from harness.execution.session import Session
from harness.judge.package_search import Group, groups_between
from harness.recipe.tree import Environment, TreeCopy
from harness.runs.declared import Declaration, UnreadablePackages, declaring_files, read_declared
from harness.runs.diff import Diff
from harness.runs.installed import Installed, lack_of
from harness.runs.packages import names_its_python, syncs_as_it_starts, trainer_python
from harness.runs.plan import RunPlan

_NOT_FOR_TRAINING = re.compile(r"\b(dev|docs?|tests?|testing|lint|quality|typing)\b")


@dataclass(frozen=True)
class PackageSource:
    """Where a side's packages come from."""

    rivals: Sequence[TreeCopy] = ()  # those that it will be compared with
    python: Path | None = None  # an environment that exists, which is then used as it is
    tell: Callable[[str], None] = lambda _: None


@dataclass(frozen=True)
class SidePackages:
    """What is known of a side's packages before it runs."""

    python: Path | None = None  # its interpreter, unless its job makes or picks one
    installed: Mapping[str, Installed] = field(default_factory=dict, repr=False)
    declared: frozenset[Declaration] = field(default=frozenset(), repr=False)
    files: frozenset[str] = frozenset()  # that declare them, and that its environment suits
    unused: frozenset[str] = frozenset()  # the extras and further files that are not installed
    fault: str | None = None  # why it has no environment
    log_tail: Sequence[str] = ()


def declared_beside(session: Session, rivals: Sequence[TreeCopy]) -> PackageSource | None:
    """None where jobs have their packages from elsewhere, such as a container."""
    if not runs_our_software(session.launcher):
        return None
    return PackageSource(rivals, tell=lambda text: session.listener(Notice(text)))


def with_packages(
    tree: TreeCopy, plan: RunPlan, source: PackageSource, has_setup: bool
) -> tuple[TreeCopy, SidePackages]:
    """`plan` is that of a run in the user's checkout."""
    try:
        if source.python:
            given = Environment.at(source.python, trainer_python(plan.job))
            packages = SidePackages(source.python, installed_in(source.python))
            return replace(tree, environment=given), packages
        return _with_declared(tree, plan, source)
    except (NoEnvironment, UnreadablePackages) as error:
        if has_setup and not source.python:
            # The set-up may know how, and the judge will see if it did.
            return tree, SidePackages()
        return tree, SidePackages(fault=str(error), log_tail=getattr(error, "log_tail", ()))


def _with_declared(
    tree: TreeCopy, plan: RunPlan, source: PackageSource
) -> tuple[TreeCopy, SidePackages]:
    cwd, trees = plan.job.cwd.resolve(), [tree, *source.rivals]
    subfolder = cwd.relative_to(tree.source) if cwd.is_relative_to(tree.source) else Path()
    differing = {name for one in trees for name, _ in one.files.items() ^ tree.files.items()}
    # A requirements file may include another of any name, or name an archive in the tree.
    may_differ = any(not name.endswith(".py") or name.endswith("setup.py") for name in differing)
    if not (may_differ and any(declaring_files(one.copy, subfolder) for one in trees)):
        return tree, SidePackages()
    if syncs_as_it_starts(plan.job):
        return tree, SidePackages()
    python = trainer_python(plan.job)
    version, unchanged = version_of(python), tree.files.keys() - differing
    own, *others = (read_declared(one.copy, subfolder, version, unchanged) for one in trees)
    if all(differing.isdisjoint(declared.files) for declared in (own, *others)):
        return tree, SidePackages()
    installed = installed_in(python)
    lack = lack_of(own.packages, [other.packages for other in others], installed)
    shared = set(own.packages).intersection(*(other.packages for other in others))
    if not names_its_python(plan.job) and shared.intersection(lack.install):
        return tree, SidePackages()  # It seems that the command picks another interpreter.
    if lack:
        folders = [tree.copy, tree.source]
        built = environment_with(lack, python, tree.home, folders, source.tell)
        tree, python = replace(tree, environment=built), built.python
        installed = installed_in(python)
    unused = frozenset(each.group for each in lack.untried)
    return tree, SidePackages(
        python, installed, frozenset(own.packages), frozenset(own.files), unused
    )


def with_declarations(diff: Diff, base: SidePackages, head: SidePackages) -> Diff:
    """Puts what is known of single packages in place of the files that declare them."""
    if not (base.python and head.python):
        return diff
    changed, unused = base.declared ^ head.declared, base.unused | head.unused
    read = base.files | head.files
    # Without a lock, the change to a pyproject.toml may be one to the settings of Poetry or uv.
    understood = {each.file for each in changed} | {
        name
        for name in read
        if not name.endswith(".toml") or str(PurePosixPath(name).with_name("uv.lock")) in read
    }
    used = {each.name for each in changed if each.group not in unused}
    untried = {each.name for each in changed if not _NOT_FOR_TRAINING.search(each.group)} - used
    # Another index may have another build of the same version, which is never installed.
    wishes = [{replace(one, options=()) for one in side.declared} for side in (base, head)]
    asked_alike = used - {each.name for each in wishes[0] ^ wishes[1]}
    moved = {name for name, _ in _versions(base).items() ^ _versions(head).items()}
    if asked_alike - moved:
        untried.add("The change to where packages come from")
    names = used - asked_alike | moved
    return replace(
        diff,
        data={name: lines for name, lines in diff.data.items() if name not in understood},
        package_lists=tuple(name for name in diff.package_lists if name not in understood),
        packages={name: (_versions(base).get(name), _versions(head).get(name)) for name in names},
        untried_packages=tuple(sorted(untried)),
    )


def package_groups(base: TreeCopy, head: TreeCopy) -> list[Group]:
    """Empty unless the sides have two environments that can be mixed."""
    if base.environment == head.environment:
        return []
    return groups_between(*map(installed_in, _pythons(base, head)))


def mixed_environment(
    own: TreeCopy, other: TreeCopy, borrowed: Sequence[str], differing: int
) -> Environment:
    """A side's environment, with some of the packages that differ as the other side has them."""
    python, donor = _pythons(own, other)
    mixed = donor if len(borrowed) == differing else mixture(python, donor, borrowed, own.home)
    return Environment.at(mixed, own.environment.parent if own.environment else python)


def _pythons(one: TreeCopy, other: TreeCopy) -> list[Path]:
    """A side with no environment of its own runs in the parent of the other's."""
    built = one.environment or other.environment
    assert built is not None
    return [tree.environment.python if tree.environment else built.parent for tree in (one, other)]


def _versions(packages: SidePackages) -> dict[str, str]:
    """As the record of a run has them."""
    return {
        name: f"{package.version}@{package.commit[:9]}" if package.commit else package.version
        for name, package in packages.installed.items()
    }
