"""Says whether the code or a package changed training, and which package."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from check_metrics.english import some
from harness.judge.asking import BASE, HEAD, Question, Run, Runs, SideName
from harness.judge.numbers import examine
from harness.judge.package_search import culprits
from harness.runs.changes import changed_packages
from harness.runs.comparison import Comparison, PackageDifference

Differ = Callable[[Run, Run], bool]


def list_packages(base: Mapping[str, str], head: Mapping[str, str]) -> list[PackageDifference]:
    changes = changed_packages(base, head)
    return [PackageDifference(name=name, base=old, head=new) for name, old, new in changes]


def lay_blame(question: Question, runs: Runs, result: Comparison) -> None:
    if not (result.finding == "changed" and result.packages and question.confirms):
        return
    groups, differ = question.package_groups, _test_for(question, runs, result)
    if not question.code_differs:
        result.to_blame = "packages"
    side: SideName | None = "base" if groups and differ else None
    if side and differ and question.code_differs:
        side = _code_or_packages(question, runs, differ, result)
    if result.to_blame in (None, "code"):
        if result.to_blame is None:
            result.notes.append(
                "Both the code and the packages differ, and neither side could be run with the "
                "other's packages to tell which is to blame."
            )
        return
    found = [tuple(package.name for package in result.packages)]
    if side and differ:

        def mixture(count: int) -> Run:
            return _mixture(question, side, count)

        found = culprits(
            groups,
            lambda count: not runs.attempt(mixture(count))[0].fault,
            lambda low, high: differ(mixture(low), mixture(high)),
        )
    for package in result.packages:
        package.blamed = any(package.name in group for group in found)
    reason = "no mixture of their versions could be installed and run"
    if not groups:
        reason = "the job brings its own environment, so no mixture of their versions was tried"
    elif not differ:
        reason = "the first short runs do not show the change, so no mixture was tried"
    result.notes += [
        f"{some(one)} cannot be told apart: {reason}." for one in found if len(one) > 1
    ]


def _code_or_packages(
    question: Question, runs: Runs, differ: Differ, result: Comparison
) -> SideName | None:
    """Runs one side's code with the other's packages. Returns the side for which that worked."""
    last = len(question.package_groups)
    tries: list[tuple[SideName, int, Run, Run]] = [
        ("base", last, BASE, HEAD),
        ("head", 0, HEAD, BASE),
    ]
    for side, count, same_code, same_packages in tries:
        crossed = _mixture(question, side, count)
        if not runs.attempt(crossed)[0].fault:
            if not differ(same_code, crossed):
                result.to_blame = "code"
            else:
                result.to_blame = "both" if differ(same_packages, crossed) else "packages"
            return side
    return None


def _mixture(question: Question, side: SideName, count: int) -> Run:
    """The side's code, with the head's versions of the first so many groups of packages."""
    groups = question.package_groups
    borrowed = groups[:count] if side == "base" else groups[count:]
    if len(borrowed) == len(groups) and not question.code_differs:
        return HEAD
    return Run(side, borrowed=tuple(name for group in borrowed for name in group))


def _test_for(question: Question, runs: Runs, result: Comparison) -> Differ | None:
    """None if the sides' first runs do not show the change, as when only a control's do."""
    at_once = replace(question, confirms=False)

    def saved(run: Run) -> list[object]:
        files = runs.need(run)[0].saved or {}
        return [
            files.get(one.file, {}).get(one.key) if one.key else files.get(one.file)
            for one in result.saved
        ]

    def is_changed(one: Run, other: Run) -> bool:
        if result.saved:
            return saved(one) != saved(other)
        pair = replace(runs, stand_ins={"base": one, "head": other})
        return examine(at_once, pair).finding == "changed"

    def differ(one: Run, other: Run) -> bool:
        # The base's own noise has been measured already, so it stands in wherever it can.
        return is_changed(one if is_changed(BASE, one) else BASE, other)

    return differ if is_changed(BASE, HEAD) else None
