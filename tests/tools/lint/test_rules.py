import json

import pytest

from harness.recipe.project import Project
from harness.tools.lint import lint_recipe

R, LOSS = 'data["train/reward"]', 'data["train/loss"]'
COMMAND = {"stack": "command", "command": ["true"], "metrics": "log.jsonl", "max_steps": 200}
MILES = {"stack": "miles", "max_steps": 10, "params": {"flags": {"num-steps-per-rollout": 4}}}
NEMO = {"stack": "nemo-rl", "max_steps": 200, "params": {"entrypoint": "a.py", "config": "c"}}


@pytest.fixture
def lint(tmp_path):
    def findings(*checks, recipe=COMMAND, **keys):
        (tmp_path / "mine.yaml").write_text(json.dumps(recipe | {"checks": checks} | keys))
        project = Project(tmp_path)
        return lint_recipe(project.catalog.one("mine.yaml"), project)

    return findings


@pytest.mark.parametrize(
    ("check", "rules", "instead"),
    [
        (f'{R}["450"] > 0.9', "impossible-step single-step", f"mean({R}, last=20) > 0.9"),
        (f'{R}["$MAX_STEPS"] > 0.9', "impossible-step single-step", f"mean({R}, last=20) > 0.9"),
        ('data["val/acc"][300] > 0.5', "impossible-step", 'data["val/acc"][MAX_STEPS] > 0.5'),
        (f'"300" in {R}', "impossible-step", f"MAX_STEPS in {R}"),
        (f"mean({R}, 291, 301) > 0.9", "impossible-step", f"mean({R}, last=10) > 0.9"),
        (f"mean({R}, range_start=281) > 0.9", "impossible-step", f"mean({R}, last=20) > 0.9"),
        (f"mean({R}, last=500) > 0.9", "impossible-step", f"mean({R}, last=20) > 0.9"),
        (f"mean({R}, -500) > 0.9", "impossible-step", f"mean({R}, last=20) > 0.9"),
        (f"mean({R}, first=500) < 0.5", "impossible-step", f"mean({R}, first=20) < 0.5"),
        (f"mean({R}, 91, 101) > 0.9", "drifted-window", f"mean({R}, last=10) > 0.9"),
        (f"mean({R}, range_start=81) > 0.9", "drifted-window", f"mean({R}, last=20) > 0.9"),
        (
            f"mean({LOSS}, 41, 51, 0.1) < 1e-1",
            "drifted-window",
            f"mean({LOSS}, ignore_top_p=0.1, last=10) < 1e-1",
        ),
        (f'{R}["100"] > 0.9', "drifted-window single-step", f"mean({R}, last=20) > 0.9"),
        (f'{R}["200"] > 0.9', "single-step", f"mean({R}, last=20) > 0.9"),
        (f"mean({R}, last=1) > 0.9", "single-step", f"mean({R}, last=20) > 0.9"),
        ('data["é_error"][200] < 1.1', "single-step", 'median(data["é_error"], last=20) < 1.1'),
        (f"max({R}) > 0.5", "single-step", f"mean({R}, last=20) > 0.5"),
        (
            f"{LOSS}[1] - {LOSS}[MAX_STEPS] > 2",
            "single-step",
            f"{LOSS}[1] - mean({LOSS}, last=20) > 2",
        ),
        ('min(data["sample_count"]) >= 0', "cannot-fail", 'min(data["sample_count"]) > 0'),
        (f"len({R}) >= 0", "cannot-fail", f"len({R}) > 0"),
        (f"ratio_above({R}, 0.5) < 1.5", "cannot-fail", f"not_below_baseline({R})"),
        (f"abs(mean({LOSS})) > -1", "cannot-fail", f"not_above_baseline({LOSS})"),
        (f"max({LOSS}) < 1e9", "cannot-fail", f"not_above_baseline({LOSS})"),
        (f"max({R}) >= min({R})", "cannot-fail", f"not_below_baseline({R})"),
        (f"mean({R}) - mean({R}) < 0.1", "cannot-fail", f"not_below_baseline({R})"),
        (f"mean({R}) > 0.9 or mean({R}) < 1.1", "cannot-fail", f"not_below_baseline({R})"),
        (f"not len({R}) < -1", "cannot-fail", f"not_below_baseline({R})"),
        (f"mean({R}) > 0.9 and len({R}) > -1", "cannot-fail", f"mean({R}) > 0.9"),
        (
            'min(data["token_mult_prob_error"]) > 0.9',
            "cannot-fail",
            'not_above_baseline(data["token_mult_prob_error"])',
        ),
    ],
)
def test_a_fault_is_found_and_its_repair_is_clean(lint, check, rules, instead):
    findings = lint(check)
    assert [finding.rule for finding in findings] == rules.split()
    assert {(finding.check, finding.instead) for finding in findings} == {(check, instead)}
    assert lint(instead) == []


@pytest.mark.parametrize(
    "check",
    [
        f"mean({R}, range_start=181) > 0.9",
        f"mean({R}, 190, 200) > 0.9",
        f"mean({R}, range_start=101) > 0.9",
        f"mean({R}, 5) > 0.5",
        f"mean({R}, 1, 11) < 0.5",
        f"mean({R}, -6, -1) > 0.9",
        f"mean({R}, MAX_STEPS // 4, MAX_STEPS // 2) > 0.5",
        f"{LOSS}[1] < 0.7",
        f"{LOSS}[0] < 0.7",
        f"max({LOSS}) < 5 and MAX_STEPS > 10",
        f"min({R}) >= 0",
        f"near_baseline({R}, steps=[1])",
        f"mean({R}) < 0.1 or mean({R}) > 0.9",
        f"0 <= ratio_above({R}, 1) < 0.5",
        f"max({R}, first=5) < min({R}, last=5)",
        'data["validation/accuracy"]["200"] > 0.3',
        'data["train/lr"]["200"] < 1e-7',
        'data["train/samples"]["200"] == 512',
        'min(data["train/entropy_loss"]) >= 0',
        'max(data["train/num_tokens"]) < 1e7',
        'data["score"] > 0.2',
    ],
)
def test_a_sound_check_is_left_alone(lint, check):
    assert lint(check) == []


def test_an_earlier_window_beside_a_check_of_the_end_is_a_milestone(lint):
    assert lint(f"mean({R}, 41, 51) > 0.5", f"mean({R}, last=20) > 0.9") == []
    [finding] = lint(f"{R}[50] > 0.5", f"mean({R}, last=20) > 0.9")
    assert finding.instead == f"mean({R}, range_start=31, range_end=51) > 0.5"


def test_steps_are_those_of_the_stack(lint):
    assert lint(f"mean({LOSS}, 30, 40) < 1", recipe=MILES) == []
    [finding] = lint('near_baseline(data["rollout/x"], steps=[10])', recipe=MILES)
    assert finding.instead == 'near_baseline(data["rollout/x"], steps=[MAX_STEPS - 1])'
    [finding] = lint(f"{LOSS}[0] < 1", 'data["validation/loss"][0] < 1', recipe=NEMO)
    assert (finding.rule, finding.instead) == ("impossible-step", f"{LOSS}[1] < 1")


def test_without_max_steps_a_lone_step_is_still_found(lint):
    finding, no_length = lint(f"{R}[50] > 0.5", max_steps=None)
    assert (no_length.rule, no_length.instead) == ("no-max-steps", "max_steps: N")
    assert finding.instead == f"mean({R}, last=5) > 0.5"


def test_an_advisory_check_may_be_noisy_but_is_no_gate(lint):
    assert [f.rule for f in lint({"check": f"{R}[200] > 0.9", "advisory": True})] == ["no-gate"]


def test_lint_goes_on_past_an_invalid_check(lint):
    findings = lint(f"mean({R}) >", f"mean({R}, 300, 310) > 1", f"len({R}) >= 0")
    assert [finding.rule for finding in findings] == ["invalid", "impossible-step", "cannot-fail"]
    assert [finding.rule for finding in lint(stack="nemo")] == ["invalid"]


def test_the_bundled_recipes_are_clean(tmp_path):
    project = Project(tmp_path)
    assert [
        found for recipe in project.catalog.all() for found in lint_recipe(recipe, project)
    ] == []
