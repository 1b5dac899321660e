"""Which of a change ran, and whether each side ran code of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from check_metrics.english import some
from harness.runs.diff import Diff, Edit
from harness.runs.trace import CodeSeen, Trace


@dataclass(frozen=True)
class Coverage:
    some_ran: bool | None  # None if nothing that changed needs a test
    not_executed: dict[str, list[int]]
    reasons: list[str]  # for the lines that did not simply go unexecuted


def coverage_of(diff: Diff, bases: Sequence[Trace], heads: Sequence[Trace]) -> Coverage:
    """A data or config file has run if it was read. One that is gone was read by the base."""
    read = {name for trace in (*bases, *heads) for name in files_used(trace)}
    missed = {name: list(lines) for name, lines in diff.data.items() if name not in read}
    ran = [name not in missed for name in diff.data]
    reasons = [f"No run read {some(sorted(missed))}."] if missed else []
    for name, edits in diff.code.items():
        unrun = []
        for edit in edits:
            if not _any_ran([(name, edit)], heads):
                unrun.append(edit)
            elif reason := _why_idle(name, edit, bases, heads):
                unrun.append(edit)
                reasons.append(reason)
        missed[name] = sorted({edit.line for edit in unrun})
        ran.append(len(unrun) < len(edits))
    ran += [bases[0].packages != heads[0].packages] * bool(diff.package_lists)
    ran += [True] * bool(diff.packages) + [False] * bool(diff.untried_packages)
    not_executed = {name: lines for name, lines in sorted(missed.items()) if lines}
    return Coverage(any(ran) if ran else None, not_executed, list(dict.fromkeys(reasons)))


def _why_idle(name: str, edit: Edit, bases: Sequence[Trace], heads: Sequence[Trace]) -> str | None:
    """Why an edit that was reached still had no chance to make a difference."""
    if edit.uses and not _any_ran(edit.uses, heads):
        places = some(list(dict.fromkeys(f"{file}:{use.line}" for file, use in edit.uses)))
        return f"{name}:{edit.line} changes {edit.name}, and what uses that never ran: {places}."
    if edit.removes and not _any_ran(edit.removes, bases):
        file, first = edit.removes[0]
        return (
            f"{name}:{edit.line} stands for removed code that never ran, "
            f"at {file}:{first.line} of the base."
        )
    return None


def _any_ran(places: Sequence[tuple[str, Edit]], traces: Sequence[Trace]) -> bool:
    seen = [trace.code for trace in traces if trace.code]
    return any(_has_run(edit, name, code) for name, edit in places for code in seen)


def files_used(trace: Trace) -> frozenset[str]:
    return trace.read | (trace.code.used if trace.code else frozenset())


def _has_run(edit: Edit, name: str, code: CodeSeen) -> bool:
    if code.lines.get(name, frozenset()).isdisjoint(edit.evidence):
        return False
    part = edit.part
    spans = code.spans.get(name, ())
    return part is None or any(part[:2] <= span[:2] and span[2:] <= part[2:] for span in spans)


def stays_in_the_learner(diff: Diff, live: Trace, replayed: Trace) -> bool:
    """Whether a replay, which samples nothing, still tests all of the change that ran.

    A line that runs only once, such as a constant or a constructor, may be meant for the sampler.
    So may any line of a file that the replay runs less of.
    """
    if (
        diff.data
        or diff.package_lists
        or diff.packages
        or live.code is None
        or replayed.code is None
    ):
        return False
    for name, edits in diff.code.items():
        again = replayed.code.repeated.get(name, frozenset())
        if live.code.lines.get(name, frozenset()) - replayed.code.lines.get(name, frozenset()):
            return False
        if any(_has_run(e, name, live.code) and again.isdisjoint(e.evidence) for e in edits):
            return False
    return True


def not_their_own(diff: Diff, base: Trace, head: Trace) -> Iterator[str]:
    """Why the runs do not show each side's own code and packages."""
    for side, trace in (("base", base), ("head", head)):
        installed = [name for path, name in trace.foreign.items() if "-packages/" in path]
        if installed:
            yield (
                f"The {side} ran an installed copy of {some(installed)}, and not its own. Add the "
                "package's folder to PYTHONPATH in the recipe's env, or install each side's own "
                "with --setup 'pip install --no-deps .'"
            )
        elif trace.foreign:
            yield (
                f"The {side} took {some(sorted(trace.foreign.values()))} from your checkout, and "
                "not from its own. If that is imported through an editable install, add its folder "
                "to PYTHONPATH in the recipe's env. If a script names your checkout, have it use "
                "relative paths. If it is not committed, commit it."
            )
    for index, (side, trace) in enumerate((("base", base), ("head", head))):
        wanted = {name: versions[index] for name, versions in diff.packages.items()}
        if wrong := [name for name in sorted(wanted) if trace.packages.get(name) != wanted[name]]:
            yield (
                f"The {side} was not seen to run with its own {some(wrong)}. Have its command "
                "start `python` from PATH, and activate no other environment."
            )
    if (base.code is None) != (head.code is None):
        yield f"The probe did not start in the {'head' if base.code else 'base'}'s Python."
    if bool(base.packages) != bool(head.packages):
        yield f"The packages of the {'head' if base.packages else 'base'} could not be listed."
    elif diff.package_lists and base.packages == head.packages:
        yield (
            f"{some(diff.package_lists)} changed, but both sides ran with the same packages. "
            "Install each side's own, with --setup 'pip install -r requirements.txt' or the like."
        )


def shared_outside(base: Trace, head: Trace) -> list[str]:
    """Files outside the trees that one side wrote and the other only read, such as a cache."""
    if base.code is None or head.code is None:
        return []
    crossed = set[str]()
    for one, other in ((base.code, head.code), (head.code, base.code)):
        crossed |= one.written_outside & other.read_outside - other.written_outside
    return sorted(crossed)
