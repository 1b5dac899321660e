import math

import numpy as np
import pytest

from check_metrics import CheckError, History, check
from check_metrics.baseline.blocks import summary_to_store
from check_metrics.baseline.file import baseline_text

STEPS = np.arange(1, 61)
TEXT = "matches_baseline(data)"


def run(seed, **changes):
    rng = np.random.default_rng(seed)

    def noisy(curve, size):
        return curve + rng.normal(0, size) + rng.normal(0, size, 60)

    curves = {
        "reward": noisy(0.9 - 0.5 * np.exp(-STEPS / 10), 0.01),
        "loss": noisy(0, 0.05),
        "entropy": noisy(1.5 - STEPS / 100, 0.02),
        "lr": 1e-6 * np.minimum(STEPS / 5, 1),
        "aborted": np.zeros(60),
        "logprob_gap": 1e-7 * rng.uniform(1, 2, 60),
        "time/step": rng.uniform(1, 2, 60),
        "checksum/loss": rng.integers(0, 2**32, 60).astype(float),
    }
    for name, change in changes.items():
        metric = name.replace("__", "/")
        curves[metric] = change(curves.get(metric))
    return History({m: dict(zip(STEPS, c, strict=False)) for m, c in curves.items()})


@pytest.fixture(scope="module", params=["runs", "file"])
def baseline(request, tmp_path_factory):
    runs = [run(seed) for seed in range(8)]
    if request.param == "runs":
        return runs
    path = tmp_path_factory.mktemp("baseline") / "b.json"
    path.write_text(baseline_text({}, runs, ["reward"], summary_to_store(runs, ["reward"])))
    return path


def result(baseline, text=TEXT, seeds=(11, 12, 13), max_steps=60, **changes):
    first, *reruns = (run(seed, **changes) for seed in seeds)
    return check(first, [text], baseline=baseline, reruns=reruns, max_steps=max_steps).checks[0]


@pytest.mark.parametrize(
    ("metric", "change"),
    [
        ("reward", lambda curve: curve - 0.08),
        ("entropy", lambda curve: curve + 0.2),
        ("entropy", lambda curve: curve - 0.2),
        ("loss", lambda curve: curve - 0.5),
        ("lr", lambda curve: curve * 0.95),
        ("aborted", lambda curve: curve + 1),
        ("logprob_gap", lambda curve: curve + 1e-3),
    ],
)
def test_any_metric_that_moves_is_suspect_then_fails_by_name(baseline, metric, change):
    assert result(baseline, seeds=[11], **{metric: change}).status == "suspect"
    failed = result(baseline, **{metric: change})
    assert (failed.status, failed.readings[0].metric) == ("fail", metric)
    assert failed.message.startswith(repr(metric))
    ignoring = f'matches_baseline(data, ignore=["{metric[:2]}*"])'
    assert result(baseline, ignoring, **{metric: change}).status == "pass"


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"reward": lambda curve: curve + 0.1},
        {"time__step": lambda curve: curve * 9},
        {"checksum__loss": lambda curve: curve * 0},
        {"logprob_gap": lambda curve: curve * 4},
        {"aborted": lambda curve: 1.0 * (STEPS == 58)},
    ],
)
def test_improvements_machine_quantities_rounding_and_rare_events_pass(baseline, changes):
    assert result(baseline, **changes).status == "pass"


def test_a_tolerance_is_a_share_of_each_metrics_level(baseline):
    text = "matches_baseline(data, tolerance=0.06)"
    assert result(baseline, text, lr=lambda curve: curve * 0.95).status == "pass"
    assert result(baseline, text, lr=lambda curve: curve * 0.9).status == "fail"


def test_one_collapse_fails_and_one_spike_in_another_metric_does_not(baseline):
    def status(**changes):
        reruns = [run(12), run(13)]
        return check(run(11, **changes), [TEXT], baseline=baseline, reruns=reruns).status

    assert status(reward=lambda curve: np.where(STEPS > 30, 0.4, curve)) == "fail"
    assert status(loss=lambda curve: np.where(STEPS == 58, 900, curve)) == "pass"


def test_missing_evidence_is_incomplete_and_nan_fails(baseline):
    for kept in (0, 30, 59):
        cut = result(baseline, entropy=lambda curve, kept=kept: curve[:kept])
        assert (cut.status, "'entropy'" in cut.message) == ("incomplete", True)
    assert result(baseline, loss=lambda curve: curve * math.nan).status == "fail"
    assert result([]).status == "incomplete"
    assert result(baseline, 'matches_baseline(data, ignore="*")').status == "incomplete"


def test_a_shorter_run_is_held_as_far_as_it_goes_and_a_new_metric_is_named(baseline):
    runs = [History({m: {s: v for s, v in c.items() if s <= 30} for m, c in run(11).items()})]
    assert check(runs[0], [TEXT], baseline=baseline, max_steps=30).status == "pass"
    assert "not compared: 'new'" in result(baseline, new=lambda _: STEPS).message


def test_the_rate_holds_among_many_heavy_tailed_metrics():
    rng, failures = np.random.default_rng(0), 0
    for _ in range(40):
        values = rng.standard_t(5, (8, 25, 12)) + rng.standard_t(5, (8, 25, 1))
        runs = [{f"m{m}": dict(enumerate(c, 1)) for m, c in enumerate(r)} for r in values.tolist()]
        failures += not check(runs[5], [TEXT], baseline=runs[:5], reruns=runs[6:], false_alarm=0.05)
    assert failures <= 2


@pytest.mark.parametrize(
    "text", ['matches_baseline(data["m"])', "matches_baseline(data) > 0", "all_finite(data, 3)"]
)
def test_wrong_forms_are_refused(text):
    with pytest.raises(CheckError):
        check({"m": {1: 1}}, [text])


def test_baselines_work_where_seeds_log_at_different_steps(tmp_path):
    rng = np.random.default_rng(0)

    def episodes(level):
        steps = np.cumsum(rng.integers(40, 60, 200))
        steps = steps[steps <= 5000]
        values = level * steps / 5000 + rng.normal(0, 5, len(steps))
        return History({"return": dict(zip(steps, values, strict=True))})

    path = tmp_path / "b.json"
    path.write_text(baseline_text({}, [episodes(100) for _ in range(5)], ["return"]))
    assert path.stat().st_size < 8000
    for level, status in ((100, "pass"), (80, "fail")):
        first, *reruns = (episodes(level) for _ in range(3))
        assert check(first, [TEXT], baseline=path, reruns=reruns).status == status
