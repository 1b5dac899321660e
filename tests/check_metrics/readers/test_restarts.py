"""The rules that every reader shares, through every format."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from check_metrics import check, load

OLD, NEW = 0.25, 0.75


def launch(steps, value, eval_every=None):
    rows = []
    for step in steps:
        rows.append((step, {"train/reward": value, "train/lr": 0.5}))
        if eval_every and step % eval_every == 0:
            rows.append((step, {"accuracy": value}))
    return rows


def flat(steps, value):
    return dict.fromkeys(steps, value)


def rollouts(ids, value):
    """Three optimizer steps a rollout, each on its own axis."""
    rows = []
    for rollout in ids:
        rows.append((rollout, {"rollout/reward": value}))
        rows += [(3 * rollout + step, {"train/loss": value}) for step in range(3)]
    return rows


def test_the_later_launch_wins_and_says_so(read_rows):
    history = read_rows(launch(range(1, 6), OLD) + launch(range(4, 7), NEW))
    assert history["train/reward"] == flat([1, 2, 3], OLD) | flat([4, 5, 6], NEW)
    assert history["train/lr"] == flat(range(1, 7), 0.5)
    [note] = history.notes
    assert "restart" in note
    assert "back to step 4, after it had reached 5" in note


def test_a_dead_rerun_borrows_neither_the_ending_nor_the_final_evaluation(read_rows):
    history = read_rows(launch(range(1, 11), OLD, eval_every=10) + launch([1, 2], NEW))
    assert dict(history) == {"train/reward": flat([1, 2], NEW), "train/lr": flat([1, 2], 0.5)}
    assert check(history, ['data["accuracy"]["10"] > 0'], max_steps=10).status == "incomplete"


@pytest.mark.parametrize("redone", [[1], [1, 2, 3], [6, 7]])
def test_a_dead_rerun_with_the_same_values_is_a_restart_too(read_rows, redone):
    history = read_rows(launch(range(1, 11), OLD, eval_every=10) + launch(redone, OLD))
    assert max(history["train/reward"]) == redone[-1]
    assert "accuracy" not in history


@pytest.mark.parametrize(
    "steps", [[1, 1, 2, 2, 3, 3], [1, 2, 1, 3], [1, 2, 3, 2], [1, 2, 1, 2, 3], [1, 2, 3, 2, 3]]
)
def test_a_line_printed_twice_is_no_restart(read_rows, steps):
    history = read_rows([(step, {"train/loss": step / 4}) for step in steps])
    assert history["train/loss"] == {1: 0.25, 2: 0.5, 3: 0.75}
    assert history.notes == ()


def test_of_two_values_at_one_step_the_later_wins_with_a_note(read_rows):
    history = read_rows([(1, {"a/x": OLD, "a/y": OLD}), (1, {"a/x": NEW}), (2, {"a/x": OLD})])
    assert dict(history) == {"a/x": {1: NEW, 2: OLD}, "a/y": {1: OLD}}
    assert history.notes == ("'a/x' has two values at step 1, and the later one is used.",)


def test_evaluating_the_checkpoint_on_resume_keeps_its_training_step(read_rows):
    resumed = [(5, {"accuracy": NEW}), *launch([6, 7], NEW)]
    history = read_rows(launch(range(1, 13), OLD, eval_every=5) + resumed)
    assert history["train/reward"] == flat(range(1, 6), OLD) | flat([6, 7], NEW)
    assert history["accuracy"] == {5: NEW}


def test_a_late_evaluation_is_no_restart_but_is_dropped_by_one(read_rows):
    rows = launch(range(1, 9), OLD)
    rows.insert(4, (2, {"eval/acc": OLD}))
    rows.append((6, {"eval/acc": OLD}))
    assert read_rows(rows)["eval/acc"] == {2: OLD, 6: OLD}
    assert read_rows(rows + launch([3], NEW))["eval/acc"] == {2: OLD}


def test_each_step_axis_is_cut_at_its_own_step(read_rows):
    history = read_rows(rollouts(range(6), OLD) + rollouts([3], NEW))
    assert history["rollout/reward"] == flat(range(3), OLD) | {3: NEW}
    assert history["train/loss"] == flat(range(9), OLD) | flat([9, 10, 11], NEW)
    assert len(history.notes) == 1


def test_an_axis_that_the_rerun_never_reached_loses_only_its_stale_work(read_rows):
    history = read_rows([*rollouts(range(6), OLD), (3, {"rollout/reward": NEW})])
    assert history["train/loss"] == flat(range(9), OLD)


def test_a_counter_that_starts_over_leaves_a_continuing_axis_alone(read_rows):
    rows = []
    for epoch in range(4):
        rows += [(batch, {"batch/loss": epoch + batch / 4}) for batch in range(3)]
        rows.append((epoch, {"epoch/loss": OLD}))
    assert read_rows(rows)["epoch/loss"] == flat(range(4), OLD)


def test_a_metric_logged_now_and_then_loses_its_stale_points(read_rows):
    old = [(s, {"a/x": OLD} | ({"a/rare": OLD} if s in (2, 3, 4) else {})) for s in range(1, 20)]
    new = [(s, {"a/x": NEW} | ({"a/rare": NEW} if s == 9 else {})) for s in range(3, 10)]
    assert read_rows(old + new)["a/rare"] == {2: OLD, 9: NEW}


def test_step_zero_signs_nan_and_absence_are_all_kept_apart(read_rows):
    history = read_rows([(0, {"a/x": 0.75}), (1, {"a/x": -0.5}), (2, {"a/late": math.nan})])
    assert history.to_dict() == {"a/x": {"0": 0.75, "1": -0.5}, "a/late": {"2": "NaN"}}


def test_a_logged_point_nine_meets_its_bound_exactly(read_rows):
    history = read_rows([(1, {"a/x": 0.9})])
    assert check(history, ['data["a/x"]["1"] >= 0.9']).status == "pass"
    assert check(history, ['data["a/x"]["1"] > 0.9']).status == "fail"


def test_many_restarts_make_few_notes(read_rows):
    history = read_rows([row for n in range(50) for row in launch([1, 2], n)])
    assert history["train/reward"] == {1: 49, 2: 49}
    assert len(history.notes) == 2
    assert "49 restarts" in history.notes[0]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.data())
def test_any_chain_of_launches_leaves_what_an_unbroken_run_would(read_rows, data):
    eval_every = data.draw(st.integers(2, 6))
    rows, standing, start = [], [], 1
    for number in range(data.draw(st.integers(1, 4))):
        end = start + data.draw(st.integers(1, 12))
        logged = launch(range(start, end + 1), number, eval_every)
        rows += logged
        standing = [row for row in standing if row[0] < start] + logged
        start = data.draw(st.integers(1, end - 1) | st.just(end + 1))
    assert dict(read_rows(rows)) == dict(read_rows(standing))


def test_a_new_file_that_redoes_the_last_step_drops_its_evaluation(tmp_path, events):
    events(tmp_path / "a.tfevents", launch(range(1, 11), OLD, eval_every=10))
    events(tmp_path / "b.tfevents", launch([10], NEW), started=2000)
    assert "accuracy" not in load(tmp_path)


def test_a_clean_resume_of_nemo_rl_keeps_the_first_segment(tmp_path, events):
    for segment, (steps, value) in enumerate([(range(1, 6), OLD), (range(6, 11), NEW)], 1):
        rows = [(0, {"timing/setup/total": value})]
        for seconds, step in enumerate(steps):
            rows += [(seconds, {"ray/node.0.gpu.0.util": value}), *launch([step], value, 5)]
        folder = tmp_path / f"exp_00{segment}" / "tensorboard"
        events(folder / "events.out.tfevents.1", rows, started=1000 * segment)
    history = load(tmp_path)
    assert history["train/reward"] == flat(range(1, 6), OLD) | flat(range(6, 11), NEW)
    assert history["accuracy"] == {5: OLD, 10: NEW}
    assert history["timing/setup/total"] == {0: NEW}


@pytest.mark.parametrize(
    "per_rollout", [(4, 2, 4, 2, 4, 2), (4, 4, 4, 4, 4, 2), (3, 1, 2, 5, 1, 4)]
)
def test_an_optimizer_step_that_jumps_about_is_no_restart(read_rows, per_rollout):
    rows = []
    for rollout, count in enumerate(per_rollout):
        rows.append((rollout, {"rollout/reward": OLD}))
        rows += [(rollout * count + n, {"train/loss": rollout + n / 8}) for n in range(count)]
    history = read_rows(rows)
    assert history["rollout/reward"] == flat(range(6), OLD)
    restarted = read_rows([*rows, (3, {"rollout/reward": NEW}), (6, {"train/loss": NEW})])
    assert max(restarted["rollout/reward"]) == 3
    assert max(restarted["train/loss"]) == 6


@pytest.mark.parametrize(
    "arrivals",
    [
        {14: [10], 16: [5], 19: [15], 20: [20]},
        {7: [5], 12: [10], 20: [20, 15]},
        {20: [20, 5, 15, 10]},
    ],
)
def test_evaluations_may_finish_in_any_order(read_rows, arrivals):
    rows = []
    for step in range(1, 21):
        rows += launch([step], OLD) + [(s, {"eval/acc": s / 4}) for s in arrivals.get(step, [])]
    history = read_rows(rows)
    assert history["train/reward"] == flat(range(1, 21), OLD)
    assert list(history["eval/acc"].items()) == [(s, s / 4) for s in (5, 10, 15, 20)]
    assert list(read_rows(rows + launch([11, 12], NEW))["eval/acc"]) == [5, 10]


@pytest.mark.parametrize(("epochs", "every"), [(1, 10), (3, 10), (12, 1)])
def test_validation_by_epoch_may_share_a_key_with_training(read_rows, epochs, every):
    rows = []
    for epoch in range(epochs):
        steps = range((4 * epoch + 1) * every, (4 * epoch + 5) * every, every)
        rows += [(step, {"train/loss": OLD, "time/s": step / 4}) for step in steps]
        rows.append((epoch + 1, {"acc/top1": NEW, "time/s": 0.125}))
    history = read_rows(rows)
    assert len(history["train/loss"]) == 4 * epochs
    assert len(history["acc/top1"]) == epochs


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (range(10, 201, 10), [175]),
        (range(10, 201, 10), [105, 115]),
        ([n * n + n % 3 for n in range(1, 30)], [3, 7]),
    ],
)
def test_a_restart_onto_steps_that_were_never_logged_is_still_one(read_rows, old, new):
    history = read_rows(launch(old, OLD) + launch(new, NEW))
    assert max(history["train/reward"]) == new[-1]


def test_a_clock_that_carries_on_does_not_hide_a_restart(read_rows):
    steps = [*range(1, 21), 11, 12, 13]
    rows = []
    for tick, step in enumerate(steps):
        rows += [(1000 + 2 * tick + n, {"gpu/use": OLD}) for n in (0, 1)]
        rows += launch([step], OLD if tick < 20 else NEW)
    assert max(read_rows(rows)["train/reward"]) == 13
