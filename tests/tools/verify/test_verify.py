"""`converge verify` on small trainers, through the real command."""

import shlex

from harness import api

from ...ci.nightly.workbench import converge
from .conftest import PARAMS

FLOOR = 'max(data["reward"]) > 0'


def test_each_kind_of_cell_gets_its_status_and_spoils_no_other(lab):
    lab.recipe("decay", "boost", "ignored", "crash")
    lab.edit("grad *= 1.5", 'grad *= 1.5\n        grad += p["crash"]')
    found = lab.verify(exits=1)
    assert lab.statuses == {
        (None, "split"): "pass",
        ("decay", None): "pass",
        ("decay", "split"): "fail",
        ("boost", None): "pass",
        ("boost", "split"): "pass",
        ("ignored", None): "fail",
        ("ignored", "split"): "incomplete",
        ("crash", None): "pass",
        ("crash", "split"): "incomplete",
    }
    cell = lab.cells["decay", "split"]
    assert (cell["finding"], cell["first_step"]) == ("changed", 1)
    assert cell["set"] == {"params.decay": 1, "params.parts": 4}
    summaries = [cause["summary"] for cause in found["causes"]]
    assert "With params.decay=1, the control split changes training." in summaries
    assert "The feature ignored has no effect on training." in summaries
    assert "The run under split cannot be judged" in lab.cells["crash", "split"]["problems"][0]
    assert "no such combination" in lab.called.err

    lab.call(*shlex.split(cell["reproduce"])[1:], exits=1)
    assert "2 cells: 1 fail, 1 pass" in lab.called.err
    assert converge("report", "--out", lab.scratch / "page").code in (0, 1, 3)
    pages = [path.read_text() for path in lab.scratch.glob("page/verifications/*.html")]
    assert any("The feature ignored has no effect" in page for page in pages)


def test_the_grid_keeps_a_row_on_one_line_under_many_long_controls(lab):
    name = "a_control_with_a_name_as_long_as_this_{}"
    lab.recipe("decay", controls={name.format(n): {"set": {"params.parts": 4}} for n in range(8)})
    lab.verify("-v", exits=1)
    printed = lab.called.err
    rows = [line.split() for line in printed.splitlines()]
    assert ["plain", *"+" * 8] in rows
    assert ["decay", "+", *"F" * 8] in rows
    assert f"1 effect, 2 {name.format(0)}, " in printed
    assert "+ pass, F fail." in printed


def test_a_dry_run_counts_the_runs_and_a_second_call_makes_none(lab):
    lab.recipe("boost")
    planned = lab.verify("--dry-run", exits=0)
    assert (len(planned["cells"]), planned["runs"], planned["cached"]) == (3, 4, 0)
    assert not list(lab.root.glob(".converge/runs/*/*"))
    assert lab.verify(exits=0)["runs"] >= 4
    (again,) = api.verify("toy", root=lab.root)
    assert again
    assert again.runs == 0
    assert lab.call("history", "toy", exits=0)["trigger"] == "verify"


def test_pairs_find_what_needs_two_features_and_name_those_two(lab):
    lab.recipe("boost", "shift", "decay")
    found = lab.verify("--pairs", "--feature", "boost", "--feature", "shift", exits=1)
    assert [key for key, status in lab.statuses.items() if status != "pass"] == [
        ("boost+shift", "split")
    ]
    assert found["causes"][0]["summary"].startswith("With boost and shift, the control split")


def test_two_features_that_crash_together_hide_no_other_pair(lab):
    lab.recipe("boost", "shift", "crash")
    lab.edit('p["crash"] and p["parts"] > 1', 'p["crash"] and p["shift"]')
    lab.edit("weight -= 0.1 * grad", 'weight -= 0.1 * grad + 0.01 * p["crash"]')
    lab.verify("--pairs", exits=1)
    assert {row: status for (row, _), status in lab.statuses.items() if "+" in (row or "")} == {
        "shift+crash": "incomplete",
        "boost+shift": "fail",
        "boost+crash": "pass",
    }


def test_evidence_may_be_logged_at_the_first_step_alone(lab):
    evidence = [{"check": 'max(data["length"]) > 2', "lacks": "The samples are short."}]
    lab.recipe(controls={"split": {"set": {"params.parts": 4}, "evidence": evidence}})
    lab.edit(
        "        print(json",
        '        row |= {"length": 3} if step == 1 else {}\n        print(json',
    )
    lab.verify(exits=0)
    lab.edit('"length": 3', '"length": 2')
    lab.verify(exits=3)
    assert lab.cells[None, "split"]["problems"] == ["The samples are short."]


def test_a_resume_with_no_step_left_is_no_pass(lab):
    lab.recipe(controls={"resumed": {"stop": {"max_steps": 4}}})
    lab.verify(exits=3)
    assert "resume" in lab.cells[None, "resumed"]["problems"][0]


def test_a_cell_that_shows_nothing_says_what_the_recipe_lacks(lab):
    evidence = [{"check": 'max(data["weight_norm"]) > 100', "lacks": "The weight stays small."}]
    lab.recipe(
        features={"late": {"set": {"params.ignored": 1}, "evidence": evidence}},
        controls={"idle": {"set": {"params.ignored": 2}}, "same": {"set": {"params.parts": 1}}},
    )
    lab.verify(exits=3)
    assert set(lab.statuses.values()) == {"incomplete"}
    assert lab.cells["late", None]["problems"] == ["The weight stays small."]
    assert "never took effect" in lab.cells[None, "idle"]["problems"][0]
    assert "only what the recipe has already" in lab.cells[None, "same"]["problems"][0]


def test_a_control_needs_its_evidence_to_pass_but_not_to_fail(lab):
    evidence = [{"check": 'max(data["absent"]) > 0', "lacks": "It stays small."}]
    lab.recipe("decay", controls={"split": {"set": {"params.parts": 4}, "evidence": evidence}})
    lab.verify(exits=1)
    assert lab.statuses["decay", "split"] == "fail"
    assert lab.statuses[None, "split"] == "incomplete"
    assert "does not log what its evidence reads" in lab.cells[None, "split"]["problems"][0]


def test_mistakes_get_a_clear_message_and_none_is_a_pass(lab):
    lab.recipe(features={"decay": {"set": {"params.decai": 1}}})
    lab.verify(exits=2)
    assert "The feature 'decay' cannot be planned" in lab.called.err
    assert "Did you mean 'decay'" in lab.called.err
    lab.recipe("boost")
    lab.verify("--feature", "bost", exits=2)
    assert "no feature 'bost'. Did you mean 'boost'" in lab.called.err
    lab.recipe(controls={})
    assert "no feature and no control" in lab.verify(exits=3)["problems"][0]
    assert "no feature and no control" in lab.verify("--dry-run", exits=0)["problems"][0]
    lab.recipe("boost", verify={"waive": [{"control": "spilt", "up_to": 1, "reason": "Why."}]})
    (note,) = lab.verify("--dry-run", exits=0)["notes"]
    assert "'spilt' names no feature or control. Did you mean 'split'" in note
    lab.recipe("boost", verify={"set": {"params.part": 2}})
    lab.verify(exits=2)
    assert "verify.set cannot be planned" in lab.called.err
    lab.recipe(features={"plain": {"set": {"params.boost": 1}}})
    lab.verify(exits=2)
    assert "Give that feature of toy another name" in lab.called.err


def test_a_feature_that_makes_the_gradient_nan_has_not_had_its_effect(lab):
    lab.edit("grad *= 1.5", 'grad *= float("nan") if step > 2 else 1.5')
    lab.recipe("boost")
    lab.verify("--feature", "boost", exits=3)
    assert set(lab.statuses.values()) == {"incomplete"}
    assert "NaN" in lab.cells["boost", None]["problems"][0]


def test_a_control_that_would_switch_a_feature_off_is_left_out_of_its_row(lab):
    lab.recipe(features={"halves": {"set": {"params.parts": 2}}})
    cells = lab.verify("--dry-run", exits=0)["cells"]
    assert {(c["feature"], c["control"]) for c in cells} == {("halves", None), (None, "split")}
    assert set(lab.statuses.values()) == {None}


def test_compare_switches_on_the_feature_that_reaches_the_change(lab):
    lab.recipe("boost", "shift")
    lab.commit()
    lab.edit("grad *= 1.5", "grad = 1.5 * grad")
    harmless = lab.call("compare", "toy", exits=0)
    assert (harmless["feature"], harmless["not_executed"]) == ("boost", {})
    lab.edit("grad += 0.25", "grad += 0.5")
    found = lab.call("compare", "toy", exits=1)
    assert (found["finding"], found["feature"]) == ("changed", "shift")


def test_compare_names_the_guard_of_lines_that_no_feature_reaches_and_verifies_a_new_one(lab):
    lab.recipe("boost")
    lab.commit()
    lab.edit('p["decay"] * weight', 'p["decay"] * weight * 2')
    found = lab.call("compare", "toy", exits=3)
    assert found["guards"] == {"train.py": ["p['decay']"]}
    assert "only if p['decay']" in lab.called.err
    lab.recipe("boost", "decay")
    found = lab.call("compare", "toy", exits=1)
    assert found["feature"] == "decay"
    assert "the control split changes training" in " ".join(found["problems"])


TORCH_TRAINER = """\
import json, os, sys, torch
run_dir, steps, p = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
torch.manual_seed(0)
model, data = torch.nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
with open(f"{run_dir}/log.jsonl", "w") as log:
    for step in range(1, steps + 1):
        for part in data.chunk(p["parts"]):
            loss = (model(part) - 1).pow(2 + 2 * p["boost"] + 4 * p["shift"]).mean()
            scale = 1 if p["boost"] else 0.9 + 0.1 * p["parts"] ** 0.5 if p["shift"] else 1
            (loss * scale / (1 if p["boost"] else p["parts"])).backward()
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"step": step, "loss": loss.item(), "reward": step / 7}), file=log)
"""


def test_tensors_decide_a_cell_and_a_known_difference_is_waived_up_to_its_size(lab):
    """Adam hides a wrong scale from all that is logged, and the loss is the last part's."""
    lab.write("train.py", TORCH_TRAINER)
    waivers = [
        {"feature": "*", "control": "split", "up_to": 0.2, "reason": "It is small."},
        {"control": "absent", "up_to": 0.2, "reason": "It is gone."},
    ]
    lab.recipe("boost", "shift", verify={"preload": ["torch._dynamo"], "waive": waivers})
    found = lab.verify(exits=1)
    plain, scaled, slight = (lab.cells[name, "split"] for name in (None, "boost", "shift"))
    assert (plain["status"], plain["waived"], plain["logged_only"]) == ("pass", None, ["loss"])
    assert (scaled["status"], round(scaled["size"], 2)) == ("fail", 3.0)
    assert set(scaled["where"]["parameters"]) == {"weight", "bias"}
    assert (slight["status"], slight["waived"]) == ("pass", "It is small.")
    assert found["unused_waivers"] == ["It is gone."]

    # `converge run` gives a recipe's own controls the same finding, whatever they log.
    lab.recipe(params=PARAMS | {"boost": 1}, checks=[FLOOR], verify={"preload": ["torch._dynamo"]})
    (_, control) = lab.call("run", "toy", exits=1)["checks"]
    assert (control["check"], control["status"]) == (
        "the control split leaves training as it is",
        "fail",
    )


def test_a_waived_cell_must_pass_once_the_reason_for_its_waiver_is_gone(lab):
    """`shift` ends a known difference of 10%, behind which `boost` has a smaller one."""
    old = TORCH_TRAINER[TORCH_TRAINER.index("            scale =") :].split("        optimizer.s")[
        0
    ]
    new = """\
            known, hidden = 0.1 * (not p["shift"]), 0.03 * p["boost"]
            (loss * (1 + (known + hidden) * (p["parts"] > 1)) / p["parts"]).backward()
"""
    lab.write("train.py", TORCH_TRAINER.replace(old, new))
    waiver = {"control": "split", "up_to": 0.2, "reason": "It is known."}
    verify = {"preload": ["torch._dynamo"], "waive": [waiver | {"exact_with": {"params.shift": 1}}]}
    lab.recipe("boost", "shift", verify=verify)
    lab.verify("--control", "split", exits=1)
    plain, exact, hidden = (lab.cells[name, "split"] for name in (None, "shift", "boost"))
    assert (plain["status"], plain["waived"]) == ("pass", "It is known.")
    assert (exact["status"], exact["waived"]) == ("pass", None)
    assert (hidden["status"], round(hidden["size"], 3)) == ("fail", 0.03)
    assert hidden["set"] == {"params.boost": 1, "params.shift": 1, "params.parts": 4}
    assert hidden["reproduce"].endswith("--feature boost --control split")
    assert "exact_with does not hold: params.shift=1" in hidden["notes"][0]

    lab.recipe("shift", verify={"waive": [waiver | {"exact_with": {"params.shfit": 1}}]})
    lab.verify(exits=2)
    assert "exact_with cannot be planned" in lab.called.err


def test_a_control_that_leaves_every_bit_alone_passes_if_it_has_an_effect_elsewhere(lab):
    lab.edit('elif p["shift"]:', 'elif p["shift"] and p["decay"]:')
    controls = {name: {"set": {f"params.{name}": 1}} for name in ("shift", "ignored")}
    features = {name: one | {"needs": {"params.decay": 1}} for name, one in controls.items()}
    lab.recipe(features=features, controls=controls)
    lab.verify("--feature", "plain", exits=3)
    assert lab.statuses == {(None, "shift"): "pass", (None, "ignored"): "incomplete"}


def test_what_a_control_needs_is_set_on_both_of_its_sides(lab):
    split = {"set": {"params.parts": 4}, "needs": {"params.decay": 0}}
    lab.recipe(params=PARAMS | {"decay": 1}, controls={"split": split})
    lab.verify(exits=0)
    assert lab.cells[None, "split"]["set"] == {"params.decay": 0, "params.parts": 4}
