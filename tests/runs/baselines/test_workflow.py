import csv
import io
import json

import pytest

BELOW = 'not_below_baseline(data["reward"])'


@pytest.fixture
def recorded(user):
    user.recipe(checks=[BELOW])
    user.converge("baseline", "record", "mine", "--seeds", 5)
    return user


def baseline_file(user):
    return user.root / "recipes/baselines/mine.cpu.json"


def save_logs(user, levels, steps=20):
    for number, level in enumerate(levels):
        (user.root / f"log{number}.json").write_text(
            json.dumps({"reward": {step: level - 0.3 / step for step in range(1, steps + 1)}})
        )
    return [f"log{number}.json" for number in range(len(levels))]


def test_without_a_baseline_the_verdict_gives_the_command(user):
    user.recipe(checks=[BELOW])
    done = user.converge("run", exits=3)
    assert "converge baseline record mine --seeds 5" in done.stdout
    assert "There is no baseline" in done.stderr.splitlines()[0]


def test_a_healthy_run_passes_with_no_rerun_and_no_store(recorded):
    (recorded.root / ".converge/store.sqlite").unlink()
    (run,) = recorded.json("run", "mine")
    assert (run["status"], run["judged_with"], run["false_alarm"]) == ("pass", [], 0.01)
    recorded.converge(
        run["run_dir"], BELOW, "--baseline", baseline_file(recorded), module="check_metrics"
    )


def test_an_override_is_judged_against_the_baseline_with_two_fresh_seeds(recorded):
    (run,) = recorded.json("run", "mine", "--set", "params.lr=5e-4", exits=1)
    assert "params.lr=5e-4" in run["notes"][0]
    attempts = recorded.json("history", "mine", "--trigger", "local")
    assert len({attempt["seed"] for attempt in attempts}) == 3
    assert {attempt["status"] for attempt in attempts} == {"fail"}


def test_healthy_reruns_do_not_excuse_a_collapsed_run(recorded):
    assert "collapsed" in recorded.converge("run", exits=1, COLLAPSE_LAUNCH="5").stdout


def test_a_spent_budget_leaves_the_run_suspect(recorded):
    printed = recorded.converge("run", "--set", "params.lr=0", "--max-reruns", 1, exits=4).stdout
    assert "--max-reruns" in printed
    assert len(recorded.run_dirs()) == 6


def test_the_pytest_plugin_launches_reruns_too(recorded):
    suite = "from harness.suite import recipe_tests\ntest_all = recipe_tests()"
    (recorded.root / "test_mine.py").write_text(suite)
    recorded.converge("test_mine.py", "--recipe-set", "params.lr=5e-4", module="pytest", exits=1)
    assert len(recorded.run_dirs()) == 8


def test_a_change_to_what_is_trained_outdates_the_baseline_and_no_other_does(recorded):
    recorded.recipe(checks=[BELOW, 'max(data["loss"]) < 9'], timeout="9m", suites=["smoke"])
    recorded.converge("run")
    recorded.recipe(checks=[BELOW], params={"lr": 0.002})
    assert "params.lr was 0.001 and is 0.002" in recorded.converge("run", exits=3).stdout


def test_a_baseline_belongs_to_one_hardware_class(recorded):
    (recorded.root / "converge.yaml").write_text("hardware: h100")
    assert "no baseline for h100" in recorded.converge("run", exits=3).stdout


@pytest.mark.parametrize("damage", ['{"baseline_format": 1, "metr', '{"baseline_format": 99}'])
def test_an_unreadable_baseline_is_incomplete(user, damage):
    user.recipe(checks=[BELOW])
    baseline_file(user).parent.mkdir()
    baseline_file(user).write_text(damage)
    assert "mine.cpu.json" in user.converge("run", exits=3).stdout


def test_replacing_needs_a_reason_and_shows_the_drift_from_the_first(user):
    user.recipe(checks=[BELOW])
    user.converge("baseline", "pin", "mine", *save_logs(user, [0.94, 0.95, 0.96]))
    before = baseline_file(user).read_text()
    logs = save_logs(user, [0.93, 0.94, 0.95])
    assert "--reason" in user.converge("baseline", "pin", "mine", *logs, exits=2).stderr
    assert baseline_file(user).read_text() == before
    user.converge("baseline", "pin", "mine", *logs, "--reason", "new tokenizer")
    save_logs(user, [0.92, 0.93, 0.94])
    printed = user.converge("baseline", "pin", "mine", *logs, "--reason", "new data").stdout
    assert "-0.01 (-1.0 deviations)  -0.02 (-2.0 deviations)" in printed
    assert "new tokenizer" in printed


@pytest.mark.parametrize(
    ("levels", "steps", "exits"),
    [
        ([0.95] * 3, 19, 3),
        ([0.95, 0.95, float("nan")], 20, 1),
        ([0.5] * 3, 20, 1),
        ([1] * 2, 20, 2),
    ],
)
def test_unhealthy_runs_are_not_pinned(user, levels, steps, exits):
    user.recipe()
    user.converge("baseline", "pin", "mine", *save_logs(user, levels, steps), exits=exits)
    assert not baseline_file(user).exists()


def test_a_seed_that_crashes_stops_the_recording(user):
    user.script("sys.exit(1)")
    user.converge("baseline", "record", "mine", exits=3)
    assert not baseline_file(user).exists()


def test_a_suites_budget_of_false_reds_is_split_between_its_recipes(recorded):
    for name in ("mine", "b", "c", "d", "e"):
        recorded.recipe(name, checks=[BELOW], suites=["nightly"])
    (recorded.root / "converge.yaml").write_text("suites: {nightly: {false_reds: 1/month}}")
    assert recorded.json("run", "mine")[0]["false_alarm"] == pytest.approx(1 / 30 / 5)


def test_an_advisory_check_is_never_red_and_costs_no_rerun(recorded):
    recorded.recipe(checks=['max(data["loss"]) < 9', {"check": BELOW, "advisory": True}])
    (run,) = recorded.json("run", "--set", "params.lr=0")
    assert (run["checks"][1]["status"], run["judged_with"]) == ("suspect", [])


def test_only_trusted_nights_make_a_rolling_baseline(user):
    user.recipe(checks=[BELOW], baseline={"nights": 5})
    for options in (["--trigger", "pr"], [], ["--trigger", "nightly", "--set", "timeout=9m"]):
        user.converge("run", *options, exits=3)
    nights = [user.json("run", "--trigger", "nightly", exits=3)[0] for _ in range(3)]
    assert user.json("run")[0]["checks"][0]["baseline"][0]["runs"] == 3
    # A confirmed regression stays out, or it would become the standard.
    user.converge("run", "--trigger", "nightly", exits=1, COLLAPSE_LAUNCH="7")
    assert user.json("run")[0]["checks"][0]["baseline"][0]["runs"] == 3
    user.converge("store", "distrust", nights[0]["id"][:8], "--reason", "=bad node")
    assert "has 2 of the 3 runs" in user.converge("run", exits=3).stdout
    rows = list(csv.DictReader(io.StringIO(user.converge("history", "--csv").stdout)))
    assert [row["distrusted"] for row in rows if row["distrusted"]] == ["'=bad node"]


def test_stored_nights_can_be_backtested_and_pinned(user):
    user.recipe()
    for _ in range(3):
        user.converge("run", "--trigger", "nightly")
    replayed = user.json("baseline", "backtest", "mine", 'data["reward"][20] > 0.957')
    assert [night["status"] for night in replayed] == ["pass", "pass", "fail"]
    user.converge("baseline", "pin", "mine", "--nights", 4, exits=2)
    user.converge("baseline", "pin", "mine", "--nights", 3)
    assert len(json.loads(baseline_file(user).read_text())["metrics"]["reward"]["runs"]) == 3


def test_suggest_tells_a_flaky_bound_from_a_safe_one(recorded):
    recorded.recipe(checks=[f'data["reward"][20] > {bound}' for bound in (0.9, 0.9558)])
    advice = recorded.json("baseline", "suggest", "mine")
    safe, flaky = advice["checks"]
    assert safe["flake_rate"] < 1e-3
    assert flaky["deviations"] == pytest.approx(0.94, abs=0.02)
    assert 0.15 < flaky["flake_rate"] < 0.3
    suggested = [review["check"] for review in advice["suggested"]]
    # Beside a reward, a loss is a policy-gradient loss, which has no good direction.
    assert suggested == ['near_baseline(data["loss"])', BELOW]
