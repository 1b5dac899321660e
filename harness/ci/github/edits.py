"""What a pull request changes in how a test is judged. A pass means less if it moved the bar."""

from collections.abc import Iterator, Mapping

from harness.ci.nightly.plan import SuiteTest
from harness.ci.nightly.suite_files import read_suite_files, tests_by_recipe
from harness.recipe.identity import differences, training_of
from harness.recipe.project import Project
from harness.reports.markdown.text import code, name
from harness.runs.baselines.pinned import find_pinned, hardware_of
from harness.runs.plan import RunPlan, plan_run

_MAX_LISTED = 5
_JUDGING_KEYS = {
    "baseline", "false_alarm", "hardware", "progress", "final_steps", "metrics_format",
    "metrics_patterns", "log_checks", "compare", "quarantine", "features", "verify",
}  # fmt: skip


def edits_of(tests: Mapping[str, list[SuiteTest]], base: Project, head: Project) -> list[str]:
    """Sentences in Markdown. `base` is where the pull request left its base branch."""
    earlier = {template.name: template for template in base.catalog.all()}
    earlier_tests = tests_by_recipe(read_suite_files(base))
    edits, files = [], set()
    for recipe, its_tests in tests.items():
        if recipe not in earlier:
            edits.append(f"adds {name(recipe)}, and so chooses its checks.")
            continue
        before, after = plan_run(earlier[recipe], base), plan_run(head.catalog.one(recipe), head)
        edits += _recipe_edits(before, after)
        if _baseline(before, base) != _baseline(after, head):
            edits.append(f"edits the baseline of {name(recipe)}.")
        files |= {t.id.partition("::")[0] for t in its_tests + earlier_tests.get(recipe, [])}
    edits += [
        f"edits the suite file {name(file)}."
        for file in sorted(files)
        if _content(base, file) != _content(head, file)
    ]
    return [f"This pull request {edit}" for edit in edits]


def _recipe_edits(before: RunPlan, after: RunPlan) -> Iterator[str]:
    old, new = before.template.outline, after.template.outline
    was, now = old.check_texts(advisory=False), new.check_texts(advisory=False)
    changes = [f"drops {code(check)}" for check in was if check not in now]
    changes += [f"adds {code(check)}" for check in now if check not in was]
    settings = (recipe.model_dump(mode="json", include=_JUDGING_KEYS) for recipe in (old, new))
    changes += map(code, differences(*settings))
    if changes:
        yield f"edits the checks of {name(new.name)}: {_listed(changes)}."
    if changes := list(map(code, differences(training_of(old), training_of(new)))):
        yield f"edits what {name(new.name)} trains: {_listed(changes)}."


def _listed(changes: list[str]) -> str:
    more = len(changes) - _MAX_LISTED
    return "; ".join(changes[:_MAX_LISTED]) + (f"; and {more} more" if more > 0 else "")


def _baseline(run: RunPlan, project: Project) -> bytes | None:
    pinned = find_pinned(run, project) if hardware_of(run, project) else None
    return pinned.path.read_bytes() if pinned else None


def _content(project: Project, file: str) -> bytes | None:
    path = project.root / file
    return path.read_bytes() if path.is_file() else None
