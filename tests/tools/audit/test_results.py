"""Stored results, the cheapest set, and the table at scale."""

import io
import itertools
import random
from datetime import UTC, datetime

import pytest

from check_metrics import ConvergeError
from check_metrics.table import make_console
from harness.recipe.project import Project
from harness.reports.audit_view import AuditView
from harness.reports.terminal.audit import print_audit
from harness.tools.audit import stored as audit_results
from harness.tools.audit.results import cheapest_set
from harness.tools.audit.stored import (
    AuditedRecipe,
    AuditResult,
    Cell,
    FailedCheck,
    FaultResult,
    HealthyRun,
    home_folder,
    own_results,
    saved_folder,
    write_result,
)

CHECKS = [f'near_baseline(data["train/{"long_" * 20}{n}"], log=True)' for n in range(12)]


def made_up(recipe_count, fault_count=30, seed=0, **fields):
    draw = random.Random(seed)
    recipes = [
        AuditedRecipe(name=f"recipe-{n}-cpu", checks=CHECKS, seconds=draw.uniform(1, 60))
        for n in range(recipe_count)
    ]
    faults = []
    for number in range(fault_count):
        cells = []
        for recipe in recipes:
            checks = draw.sample(CHECKS, draw.choice([0, 0, 1, 6]))
            failed = [FailedCheck(check=check, step=draw.randrange(1, 200)) for check in checks]
            status = "caught" if failed else "missed"
            cells.append(Cell(recipe=recipe.name, status=status, failed=failed))
        status = "caught" if any(cell.failed for cell in cells) else "missed"
        name = f"[red]a-fault-with-a-rather-long-name-{number}"
        faults.append(FaultResult(name=name, mechanism="", report="", status=status, cells=cells))
    controls = [HealthyRun(recipe=recipe.name, status="pass") for recipe in recipes]
    usual = {"suite": "smoke", "finished": datetime(2026, 3, 1, tzinfo=UTC)}
    return AuditResult(**usual | fields, recipes=recipes, faults=faults, controls=controls)


def printed(result):
    file = io.StringIO()
    print_audit(make_console(file, width=100), AuditView(result))
    return file.getvalue().splitlines()


@pytest.mark.parametrize("seed", range(5))
def test_the_cheapest_set_is_the_one_that_trying_all_finds(seed):
    result = made_up(7, 12, seed)
    caught = [set(fault.caught_by) for fault in result.faults if fault.caught_by]
    subsets = (s for n in range(8) for s in itertools.combinations(result.recipes, n))
    covers = [s for s in subsets if all(names & {r.name for r in s} for names in caught)]
    best = min(covers, key=lambda recipes: sum(recipe.seconds for recipe in recipes))
    found = cheapest_set(result.recipes, result.faults)
    assert (found.recipes, found.exact) == ([recipe.name for recipe in best], True)


def test_an_hour_on_a_cpu_is_cheaper_than_a_minute_on_gpus():
    recipes = [
        AuditedRecipe(name="gpu", checks=[], seconds=60, gpu_hours=8 / 60),
        AuditedRecipe(name="cpu", checks=[], seconds=3600),
    ]
    cells = [Cell(recipe=recipe.name, status="caught") for recipe in recipes]
    fault = FaultResult(name="a", mechanism="", report="", status="caught", cells=cells)
    assert cheapest_set(recipes, [fault]).recipes == ["cpu"]


def test_thirty_faults_by_three_recipes_take_a_line_each_in_100_columns():
    result = made_up(3)
    lines = printed(result)
    rows = [line for line in lines if line.startswith("[red]a-fault")]
    start = lines.index(rows[0])
    assert lines[start : start + 30] == rows
    assert max(map(len, rows)) <= 100
    assert "recipe-2-cpu" in lines[start - 2]
    first = next(cell for cell in result.faults[0].cells if cell.failed).failed[0]
    assert f"#{CHECKS.index(first.check) + 1}@{first.step}" in rows[0]


def test_thirty_recipes_are_listed_by_what_they_showed():
    result = made_up(30, 1)
    text = " ".join(printed(result))
    caught, missed = text.partition("#2@15: check")[0].split("missed:")
    for number, cell in enumerate(result.faults[0].cells, 1):
        assert f"R{number}#" in caught if cell.failed else f"R{number} " in missed
    assert "recipe-29-cpu" in text


def test_a_partial_result_is_kept_only_while_it_is_the_newest(lab):
    def store(folder, day, **fields):
        write_result(made_up(1, 1, finished=datetime(2026, 3, day, tzinfo=UTC), **fields), folder)

    def days():
        return [result.finished.day for result in own_results(project)]

    project = Project()
    store(saved_folder(project), 1)
    store(home_folder(project), 2, partial=True)
    assert days() == [2, 1]
    store(saved_folder(project), 3)
    assert days() == [3]
    store(home_folder(project), 4)
    store(home_folder(project), 1, suite="../other")
    assert days() == [4, 1]


def test_a_result_reads_back_as_it_was(tmp_path):
    result = made_up(3)
    assert audit_results.read_result(write_result(result, tmp_path)) == result


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"audit_format": 2}', "format version 2, and this release reads up to 1. Upgrade"),
        ('{"audit_format": 1}', "This key is required"),
        ("[]", "it has no audit_format"),
        ("{", "not valid JSON"),
    ],
)
def test_a_result_that_cannot_be_read_is_refused(tmp_path, text, message):
    (tmp_path / "smoke.json").write_text(text)
    with pytest.raises(ConvergeError, match=message):
        audit_results.read_result(tmp_path / "smoke.json")
