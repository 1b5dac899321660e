"""What counts as caught, through the command."""

import json
import math

import pytest

from check_metrics import ConvergeError, History
from check_metrics.judge import Judge
from check_metrics.language.parser import parse
from check_metrics.schedule import Schedule
from harness.execution.cost import estimate
from harness.execution.trial import Outcome
from harness.recipe.project import Project
from harness.reports.timeline import read_timeline
from harness.runs.baselines.nights import comparable_nights
from harness.runs.plan import plan_run
from harness.runs.store import open_store
from harness.tools.audit.grading import onset

NORM = 'near_baseline(data["norm"])'


def failures(fault):
    return [(f["check"], f["step"]) for cell in fault["cells"] for f in cell["failed"]]


def statuses(fault):
    return fault["status"], *(cell["status"] for cell in fault["cells"])


def pin_baseline(lab, level=1.0):
    paths = []
    for number, offset in enumerate([0, 0.01, -0.01, 0.005, -0.005]):
        steps = range(1, 21)
        curves = {"norm": level + offset, "reward": 1.0, "gap": 0.0}
        paths.append(lab.root / f"past{number}.json")
        paths[-1].write_text(json.dumps({m: dict.fromkeys(steps, v) for m, v in curves.items()}))
    lab.call("baseline", "pin", "mine", *paths, "--reason", "A test")


def test_each_way_that_a_fault_can_end(lab):
    lab.recipe(log_checks={"must_not_appear": ["Traceback"]})
    lab.faults(
        flat={"set": {"params.lr": 0}},
        gap="gap",
        nan="nan",
        subtle={"set": {"params.lr": 9e-4}},
        mute="mute",
        die="die",
        typo={"set": {"params.lrr": 0}},
        same={"set": {"params.lr": 1e-3}},
        far={"needs": {"params.kl": True}, "set": {"params.lr": 0}},
    )
    result = lab.audit("--suite", "smoke", exits=1)
    faults = result["faults"]
    assert {name: statuses(fault) for name, fault in faults.items()} == {
        "flat": ("caught", "caught"),
        "gap": ("caught", "caught"),
        "nan": ("caught", "caught"),
        "subtle": ("missed", "missed"),
        "mute": ("missed", "incomplete"),
        "die": ("invalid", "crashed"),
        "typo": ("invalid", "not applied"),
        "same": ("invalid", "not applied"),
        "far": ("invalid",),
    }
    assert failures(faults["flat"]) == [(lab.floor, 20)]
    assert failures(faults["gap"]) == [(lab.gap, 7)]
    assert failures(faults["nan"]) == [(lab.gap, 5)]
    assert (faults["gap"]["caught_by"], faults["die"]["caught_by"]) == (["mine"], [])
    assert "RuntimeError: it died" in faults["die"]["reason"]
    assert "Did you mean 'lr'" in faults["typo"]["reason"]
    assert "change nothing" in faults["same"]["reason"]
    assert "params.kl" in faults["far"]["reason"]
    assert [(c["recipe"], c["status"]) for c in result["controls"]] == [("mine", "pass")]
    assert [check["catches"] for check in result["checks"]] == [["flat"], ["gap", "nan"], []]
    assert result["idle_checks"] == [lab.loss]
    assert "[7/7]" in result["err"]

    # Four invalid faults are missing evidence, and only the two misses can fail it.
    lab.call("audit", "--last", "--fail-under", 33)
    lab.call("audit", "--last", "--fail-under", 77, exits=3)
    assert "3 of 9 faults caught" in lab.call("audit", "--last", "--save", exits=1).out
    saved = (lab.root / "faults/results/smoke.json").read_text()
    assert "it died in" in saved
    assert str(lab.root) not in saved
    assert "run_dir" not in saved


@pytest.mark.parametrize(
    "check", ["all_finite(data)", "matches_baseline(data)", NORM, 'mean(data["norm"]) < 2']
)
@pytest.mark.parametrize("max_steps", [20, None])
def test_a_nan_fails_a_check_from_its_first_step(check, max_steps):
    healthy = History({"norm": dict.fromkeys(range(1, 21), 1.0)})
    broken = History({"norm": healthy["norm"] | dict.fromkeys(range(3, 21), math.nan)})
    schedule = Schedule(max_steps)
    (result,) = Judge(schedule, [healthy] * 3).verdict([broken], [check]).checks
    assert onset(result, parse(check, schedule), Outcome((), (broken,)), schedule) == 3


def test_a_check_that_fails_when_healthy_proves_nothing(lab):
    broken = 'max(data["loss"]) < 0'
    lab.recipe(checks=[broken, lab.gap, {"check": lab.floor, "advisory": True}])
    lab.faults(flat={"set": {"params.lr": 0}}, gap="gap")
    result = lab.audit("--fail-under", 0, exits=1)
    assert statuses(result["faults"]["flat"]) == ("missed", "unproven")
    assert statuses(result["faults"]["gap"]) == ("caught", "caught")
    assert result["controls"][0]["status"] == "fail"
    assert [(c["catches"], c["false_alarms"]) for c in result["checks"]] == [([], 1), (["gap"], 0)]


def test_a_healthy_run_that_crashes_vouches_for_nothing(lab):
    lab.recipe(params={"lr": 1e-3, "mode": "die", "ranks": 1})
    lab.faults(gap="gap")
    result = lab.audit("--fail-under", 0, exits=3)
    assert statuses(result["faults"]["gap"]) == ("missed", "unproven")
    assert result["controls"][0]["status"] == "incomplete"


def test_with_no_healthy_control_it_is_never_green(lab):
    lab.faults(gap="gap")
    assert "there was no healthy run" in lab.call("audit", "--controls", 0, exits=3).out


def test_control_runs_catch_from_where_they_part_and_not_by_crashing(lab):
    check = 'matches_control(data, "two")'
    lab.recipe(controls={"two": {"set": {"params.ranks": 2}}}, checks=[lab.floor, check])
    needs = {"controls.*.set.params.ranks": True}
    lab.faults(summed={"needs": needs, "set": {"params.mode": "sum"}}, lone="one-rank")
    faults = lab.audit(exits=3)["faults"]
    assert failures(faults["summed"]) == [(check, 4)]
    assert statuses(faults["lone"]) == ("invalid", "crashed")
    assert "The control 'two'" in faults["lone"]["reason"]


def test_reruns_confirm_every_suspect_whatever_the_sites_limit(lab):
    (lab.root / "converge.yaml").write_text("max_reruns: 0")
    lab.recipe(checks=[NORM])
    pin_baseline(lab)
    lab.faults(shift={"set": {"env.SHIFT": 1}})
    ((check, step),) = failures(lab.audit("--no-compare")["faults"]["shift"])
    assert check == NORM
    assert 1 < step <= 20
    assert len(lab.user.run_dirs()) == 4


def test_a_recipe_that_cannot_run_here_is_no_evidence(lab):
    lab.recipe("large", resources={"nodes": 2})
    lab.faults(gap="gap", rare={"recipes": "lar*", "set": {"params.lr": 0}})
    result = lab.audit("--fail-under", 50, exits=3)
    assert statuses(result["faults"]["gap"]) == ("caught", "not run", "caught")
    assert statuses(result["faults"]["rare"]) == ("invalid", "not run")
    assert "2 nodes" in result["faults"]["rare"]["reason"]
    assert [control["status"] for control in result["controls"]] == ["incomplete", "pass"]
    assert result["cheapest"]["recipes"] == ["mine"]


def test_audit_runs_cannot_be_pinned_as_a_baseline(lab):
    lab.faults(gap="gap")
    lab.audit(controls=2)
    logs = [folder / "metrics.json" for folder in lab.user.run_dirs()]
    assert "run of an audit" in lab.user.converge("baseline", "pin", "mine", *logs, exits=2).stderr


def test_audit_runs_stay_out_of_nights_and_estimates(lab):
    lab.faults(flat=lab.patch("lr * 100", "0"))
    lab.audit(controls=2)
    project = Project()
    plan, store = plan_run(project.catalog.one("mine"), project), open_store(project)
    assert {run.trigger for run in store.runs()} == {"audit"}
    assert comparable_nights(plan, project, store) == []
    assert estimate(plan, project).basis == "timeout"
    timeline = read_timeline(store)
    assert not (timeline.nights or timeline.aside)
    with pytest.raises(ConvergeError, match="has 0 trusted nightly runs"):
        lab.call("baseline", "pin", "mine", "--nights", 3)


def test_a_dry_run_counts_and_holds_the_budget_and_leaves_nothing(lab, monkeypatch):
    monkeypatch.setattr("harness.launchers.local.visible_gpus", lambda: ["0", "1"])
    lab.recipe(resources={"gpus": 2}, timeout="1h")
    lab.faults(gap="gap", flat=lab.patch("lr * 100", "0"), stale=lab.patch("a", "b", before="a\n"))
    preview = lab.audit("--dry-run", controls=3)
    assert (preview["runs"], preview["controls"], preview["gpu_hours"]) == (5, 3, 10)
    assert "does not apply" in preview["faults"]["stale"]["invalid"]
    assert "Total: 4 runs, 2 of them healthy" in lab.call("audit", "--dry-run").out
    assert not (lab.root / ".converge").exists()
    (lab.root / "converge.yaml").write_text("suites: {smoke: {gpu_hours: 7}}")
    with pytest.raises(ConvergeError, match=r"8\.0 GPU-hours, over the budget of 7"):
        lab.call("audit", "--suite", "smoke")
    assert lab.user.run_dirs() == []


def test_part_of_an_audit_never_replaces_the_whole(lab):
    lab.faults(gap="gap", flat={"set": {"params.lr": 0}})
    with pytest.raises(ConvergeError, match="No audit has finished"):
        lab.call("audit", "--last")
    with pytest.raises(ConvergeError, match="only a whole audit"):
        lab.call("audit", "--fault", "g*", "--save")
    with pytest.raises(ConvergeError, match="Did you mean 'flat'"):
        lab.call("audit", "--fault", "flta")
    lab.audit("mine")
    assert list(lab.audit("--fault", "g*")["faults"]) == ["gap"]
    assert list(lab.audit("--last")["faults"]) == ["gap"]
    assert list(lab.audit("--last", "--save")["faults"]) == ["gap", "flat"]


def test_an_override_that_spells_out_the_reference_trainers_default_changes_nothing(lab):
    recipe = {"stack": "builtin", "params": {"lr": 1e-3, "model": {"name": "toy-qwen2.5-vl"}}}
    recipe["params"]["parts"] = {"task": "clevr"}
    (lab.root / "recipes/mine.yaml").write_text(json.dumps(recipe | {"max_steps": 2}))
    lab.faults(**{f"mine-{kl}": {"set": {"params.loss.kl_coef": kl}} for kl in (0, 1)})
    faults = lab.audit("--dry-run", "--fault", "mine-*")["faults"]
    assert "change nothing" in faults["mine-0"]["invalid"]
    assert faults["mine-1"]["recipes"] == ["mine"]


def test_two_recipes_of_one_name_are_refused(lab):
    (lab.root / "mine.yaml").write_text((lab.root / "recipes/mine.yaml").read_text())
    with pytest.raises(ConvergeError, match="Two of these recipes are called 'mine'"):
        lab.call("audit", "mine", "mine.yaml")


def test_a_change_that_is_noticed_is_told_from_one_that_is_shown_worse(lab):
    rename = lab.patch("run_dir", "folder") | {"harmless": True}
    lab.faults(gap="gap", slower={"set": {"params.lr": 9e-4}}, rename=rename)
    result = lab.audit("--fail-under", 50)
    found = {name: (f["status"], f["noticed"]) for name, f in result["faults"].items()}
    assert found == {"gap": ("caught", True), "slower": ("missed", True)}
    assert result["faults"]["gap"]["cells"][0]["compared"]["first_step"] == 7
    (harmless,) = result["harmless"]
    assert (harmless["status"], harmless["cells"][0]["compared"]["finding"]) == (
        "pass",
        "identical",
    )
    shown = lab.call("audit", "--last").out
    assert "2 noticed as a change by a comparison, and 1 shown to be worse" in shown


def test_a_harmless_patch_that_turns_red_fails_the_audit(lab):
    lab.faults(gap="gap", mislabelled=lab.patch("0.01", "0.02") | {"harmless": True})
    assert lab.audit(exits=1)["harmless"][0]["status"] == "fail"
    assert lab.audit("--no-compare")["harmless"][0]["status"] == "pass"
