import json
from datetime import date

import pytest

from harness.errors import RecipeError
from harness.recipe.model import Quarantine
from harness.recipe.project import Project

FAILS = {1: "reward = 0"}


def test_a_dry_run_totals_timeouts_until_there_are_past_runs(lab):
    lab.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    lab.recipe("long", gpus=8, nodes=2, timeout="2h", segments=3)
    lab.recipe("small", gpus=2, timeout="30m")
    lab.recipe("open", gpus=1, timeout=None)
    lab.recipe("cpu")
    total = lab.converge("run", "--dry-run").stdout.splitlines()[-1]
    assert total.startswith("Total: 4 recipes, 97.0 GPU-hours.")
    assert total.endswith("no timeout either: 1.")
    spent = lab.run("small")["small"]["gpu_hours"]
    planned = json.loads(lab.converge("run", "--dry-run", "--json").stdout)
    hours = {plan["recipe"]: plan["gpu_hours"] for plan in planned}
    assert hours == {"long": 96, "small": pytest.approx(spent), "open": None, "cpu": 0}


def test_a_suite_over_its_budget_launches_nothing(lab):
    lab.site(suites={"nightly": {"gpu_hours": 10}})
    lab.recipe("dear", gpus=8, timeout="1h", suites=["nightly"])
    lab.recipe("cheap", gpus=4, timeout="1h", suites=["nightly"])
    refusal = lab.converge("run", "--suite", "nightly", exits=2).stderr
    assert "12.0 GPU-hours, over the budget of 10" in refusal
    assert "dear (8.0 GPU-hours), cheap" in refusal
    assert not (lab.root / ".converge").exists()
    fewer = lab.converge("run", "dear", "--suite", "nightly", "--dry-run").stdout
    assert "8.0 GPU-hours of a budget of 10" in fewer
    lab.recipe("dear", gpus=8, timeout=None, suites=["nightly"])
    assert "Give it a timeout" in lab.converge("run", "--suite", "nightly", exits=2).stderr


def test_a_quarantined_recipe_keeps_its_status_and_does_not_gate(lab):
    lab.recipe("good")
    lab.recipe("held", FAILS, quarantine={"reason": "flaky kernel", "until": "2999-01-01"})
    lab.recipe("lapsed", FAILS, quarantine={"reason": "flaky kernel", "until": "2001-01-01"})
    assert "1 pass, 1 fail in quarantine" in lab.converge("run", "good", "held").stdout
    held = lab.run("held", exits=1)["held"]  # Alone, there is nothing else to make it green.
    assert (held["status"], held["quarantine"]) == ("fail", "flaky kernel (until 2999-01-01)")
    lapsed = lab.run("good", "lapsed", exits=1)["lapsed"]
    assert lapsed["quarantine"] is None
    assert "expired" in lapsed["notes"][0]

    suite = "from harness.suite import recipe_tests\ntest_all = recipe_tests()\n"
    (lab.root / "test_all.py").write_text(suite)
    printed = lab.converge("-q", "-rx", module="pytest", exits=1).stdout
    assert "1 failed, 1 passed, 1 xfailed" in printed
    assert "XFAIL test_all.py::test_all[held]" in printed


def test_a_quarantine_lasts_through_its_last_day():
    held = Quarantine(reason="why", until="2027-01-31")
    assert held.in_force(date(2027, 1, 31))
    assert not held.in_force(date(2027, 2, 1))


@pytest.mark.parametrize(
    ("quarantine", "message"),
    [
        ({"reason": "why"}, "quarantine.until: This key is required"),
        ({"reason": " ", "until": "2027-01-31"}, "Give a reason"),
        ({"reason": "why", "until": "next week"}, "Write it like 2027-01-31"),
    ],
)
def test_a_quarantine_needs_a_reason_and_a_date(lab, quarantine, message):
    lab.recipe(quarantine=quarantine)
    with pytest.raises(RecipeError, match=message):
        Project(lab.root).catalog.all()
