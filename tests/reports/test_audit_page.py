"""An audit's table in the report."""

import re
from datetime import UTC, datetime

import pytest

from harness.tools.audit.stored import (
    AuditedRecipe,
    AuditResult,
    Cell,
    FailedCheck,
    FaultResult,
    HealthyRun,
    write_result,
)

HOSTILE = "<script>alert(1)</script>"


def store_audit(project, recipe_count=1, **fields):
    names = [f"{HOSTILE}{number}" for number in range(recipe_count)]
    failed = [FailedCheck(check=HOSTILE, step=7)]
    caught = FaultResult(
        name=HOSTILE,
        group=HOSTILE,
        mechanism=HOSTILE,
        report="javascript:alert(1)",
        status="caught",
        cells=[Cell(recipe=names[0], status="caught", failed=failed)],
    )
    missed = FaultResult(
        name="mute",
        mechanism="It logs less.",
        report="https://example.com/1",
        status="missed",
        cells=[Cell(recipe=names[0], status="incomplete", reason=HOSTILE)],
    )
    result = AuditResult(
        suite="smoke",
        finished=datetime(2026, 3, 1, tzinfo=UTC),
        recipes=[AuditedRecipe(name=name, checks=[HOSTILE, "idle"]) for name in names],
        faults=[caught, missed],
        controls=[HealthyRun(recipe=name, status="pass") for name in names],
        **fields,
    )
    return write_result(result, project / ".converge/audits")


def pages(project):
    """The first page's text, and the file that its audit line links to."""
    index = (project / "out/index.html").read_text()
    link = re.search(r'href="([^"#]+)#audit-1"', index)
    return index, link and project / "out" / link[1]


@pytest.mark.parametrize("recipe_count", [1, 30])
def test_the_table_appears_with_no_nights_and_text_stays_text(project, converge, recipe_count):
    store_audit(project, recipe_count)
    assert "1 of 2 faults caught" in converge("report", "--out", "out").out
    index, path = pages(project)
    assert "1 of 2 faults caught (50%), 1 missed" in index
    page = path.read_text()
    seen = re.sub(r"<[^>]+>", "", page)
    assert "#1@7" in seen if recipe_count == 1 else "0 from step 7" in seen
    assert re.search(r"Never caught anything: <a [^>]*>#2<", page)
    assert 'href="https://example.com/1"' in page
    assert HOSTILE not in page
    assert 'href="javascript' not in page


@pytest.mark.parametrize(("fail_under", "status"), [(50, "pass"), (90, "fail")])
def test_an_audit_is_shown_as_its_own_limit_judged_it(project, converge, fail_under, status):
    store_audit(project, fail_under=fail_under)
    converge("report", "--out", "out")
    index, path = pages(project)
    assert f'class="sign {status}"' in index
    assert f"<small>{status}</small></h1>" in path.read_text()


def test_the_first_page_has_its_line_until_the_audit_is_gone(project, nights, converge):
    nights.story("mine", "pass pass")
    stored = store_audit(project)
    converge("report", "--out", "out")
    _, path = pages(project)
    assert path.is_file()
    stored.unlink()
    converge("report", "--out", "out")
    assert pages(project)[1] is None
    assert not path.exists()


def test_a_result_that_cannot_be_read_does_not_cost_the_report(project, converge):
    store_audit(project).write_text('{"audit_format": 2}')
    assert converge("report", "--out", "out").status == 0
    assert "Upgrade convergence-harness" in pages(project)[0]
