"""The judge alone, on made-up traces."""

import math
import zlib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from check_metrics import History
from check_metrics.schedule import Schedule
from harness.judge.asking import Needs, Question
from harness.judge.comparison import judge
from harness.runs.comparison import Comparison
from harness.runs.diff import Diff, Edit
from harness.runs.trace import Array, CodeSeen, Trace

STEPS = range(1, 7)
QUESTION = Question(
    Comparison(recipe="mine"),
    diff=Diff(frozenset({"learner.py"}), {"learner.py": (Edit(3, range(3, 4)),)}),
    checked=frozenset({"reward"}),
    checked_on_base=frozenset({"reward"}),
    must_save=True,
)


def array(*numbers):
    checksum = zlib.crc32(repr(numbers).encode())
    return Array(dtype="float32", shape=(len(numbers),), checksum=checksum, sample=numbers)


def trace(scale=1.0, more=None, **changes):
    metrics = {
        "reward": {step: scale * math.sqrt(step) / 7 for step in STEPS},
        "loss": {step: scale / (step + 0.3) for step in STEPS},
    }
    lines = {"learner.py": {3}}
    whole = Trace(
        "folder",
        History(metrics | (more or {})),
        Schedule(6),
        6,
        code=CodeSeen(frozenset({"learner.py"}), lines, lines),
        saved={"last.pt": {"w": array(1.0, 2.0), "b": array(3.0, 4.0), "step": "6"}},
        packages={"torch": "2"},
        ran_on="a GPU",
    )
    return replace(whole, **changes)


def judged(made, question=QUESTION):
    """`made` gives the trace of any run that the judge asks for."""
    traces = {}
    while isinstance(answer := judge(question, traces), Needs):
        for run in answer.runs:
            traces[run] = replace(made(run), is_cached=False) if run in traces else made(run)
    answer.runs = len(traces)
    return answer


def with_head(head, question=QUESTION):
    return judged(lambda run: head if run.side == "head" else trace(), question)


def test_whole_traces_pass_on_two_runs():
    result = with_head(trace())
    assert (result.status, result.finding, result.runs) == ("pass", "identical", 2)


def pieces_of(whole, side):
    """Each way to take one piece of evidence from a trace."""

    def without(mapping, key):
        return {name: value for name, value in mapping.items() if name != key}

    yield from ({"fault": "It crashed."}, {"code": None}, {"saved": None}, {"saved": {}})
    yield from ({"packages": {}}, {"was_stopped": True}, {"unobserved": ("It could not.",)})
    yield from ({"foreign": {"/user/learner.py": "learner.py"}}, {"history": History({})})
    for metric, points in whole.history.items():
        # What only the head has is new, which is allowed of a metric that no check reads.
        if side == "head" or metric in QUESTION.checked:
            yield {"history": History(without(whole.history, metric))}
        for step in points:
            yield {"history": History({**whole.history, metric: without(points, step)})}
    for key, value in whole.saved["last.pt"].items():
        if side == "head" or isinstance(value, Array):
            yield {"saved": {"last.pt": without(whole.saved["last.pt"], key)}}
    if side == "head":
        yield {"code": replace(whole.code, lines={})}


PIECES = [(side, piece) for side in ("base", "head") for piece in pieces_of(trace(), side)]


@pytest.mark.parametrize("scale", [1.0, 1 + 1e-15])
def test_no_piece_of_evidence_can_be_done_without(scale):
    def made(run, lacking=None, piece=None):
        whole = trace(scale if run.side == "head" else 1.0)
        return replace(whole, **piece) if run.side == lacking else whole

    assert judged(made)
    for side, piece in PIECES:
        assert not judged(lambda run, at=(side, piece): made(run, *at)), (side, piece)


@given(st.sampled_from(["base", "head"]), st.data())
def test_nor_can_several_pieces(side, data):
    own = [piece for lacking, piece in PIECES if lacking == side]
    lost = {
        k: v
        for piece in data.draw(st.lists(st.sampled_from(own), min_size=1))
        for k, v in piece.items()
    }
    assert not judged(lambda run: trace(**lost) if run.side == side else trace())


@pytest.mark.parametrize("side", ["base", "head"])
def test_one_odd_run_is_outvoted_and_two_are_not(side):
    result = judged(lambda run: trace(1.01 if (run.side, run.repeat) == (side, 0) else 1.0))
    assert result and f"The {side}'s first run differed" in result.notes[0]
    twice = judged(
        lambda run: trace(
            1 + run.repeat / 99 + 0.01 if run.side == "head" and run.repeat != 1 else 1
        )
    )
    assert twice.finding == "changed"


def test_a_cached_base_is_launched_anew_before_a_difference_is_red():
    launched = []

    def made(run):
        is_stale = run.side == "base" and run not in launched
        launched.append(run)
        return trace(2.0, is_cached=True) if is_stale else trace()

    assert judged(made).finding == "identical"


def test_a_new_metric_is_a_note_unless_it_is_not_finite():
    assert with_head(trace(more={"kl": {1: 0.5}})).came == ["kl"]
    result = with_head(trace(more={"kl": {1: 0.5, 2: math.nan}}))
    assert (result.status, result.first_step) == ("fail", 2)


@pytest.mark.parametrize(("repeats", "status"), [(True, "fail"), (False, "pass")])
def test_a_name_like_the_machines_counts_for_less_than_whether_it_repeats(repeats, status):
    def made(run):
        level = 1.5 + (run.side == "head") + run.repeat * 0.1 * (not repeats)
        return trace(more={"speed": {step: level * step for step in STEPS}})

    assert judged(made).status == status


@pytest.mark.parametrize(
    ("contents", "how"),
    [
        ({"step": "0"}, "was 6, and is 0"),
        ({"w": array(1.0, 2.0, 3.0)}, "was float32[2], and is float32[3]"),
        ({"w": array(1.0, 2.000001)}, "differ by"),
        ({"new": array(1.0, 2.0)}, "only the head"),
    ],
)
def test_a_saved_value_that_differs_is_changed_unless_it_is_ignored(contents, how):
    head = trace(saved={"last.pt": trace().saved["last.pt"] | contents})
    result = with_head(head)
    assert result.status == "fail" and how in result.saved[0].how
    assert with_head(head, replace(QUESTION, ignore=[f"saved/last.pt:{next(iter(contents))}"]))


@pytest.mark.parametrize(("w", "status"), [(2.000001, "pass"), (-2.0, "fail")])
def test_where_training_differs_by_rounding_so_may_what_it_saves(w, status):
    head = trace(1 + 1e-15, saved={"last.pt": trace().saved["last.pt"] | {"w": array(1.0, w)}})
    assert with_head(head).status == status


@pytest.mark.parametrize(("saved", "status"), [(-1e-16, "pass"), (-1e-9, "fail")])
def test_a_saved_copy_of_a_logged_figure_is_judged_as_that_figure(saved, status):
    def made(run):
        logged, copy = (-1e-16, saved) if run.side == "head" else (0.0, 0.0)
        more = {"policy_loss": dict.fromkeys(STEPS, logged)}
        return trace(more=more, saved={"state.json": {"log.2.loss": array(copy)}})

    assert judged(made).status == status


@pytest.mark.parametrize(
    ("w", "finding"),
    [
        (array(1.0, 2.0000002), "rounding"),
        (array(1.0, 2.0001), "changed"),
        (array(1.0, 2.0).model_copy(update={"checksum": 0}), "changed"),
    ],
)
def test_rounding_that_a_printed_loss_hides_may_show_in_what_is_saved(w, finding):
    printed = History({"reward": {step: round(math.sqrt(step) / 7, 2) for step in STEPS}})
    head = {"saved": {"last.pt": trace().saved["last.pt"] | {"w": w}}}
    result = judged(lambda run: trace(history=printed, **head if run.side == "head" else {}))
    assert result.finding == finding


@pytest.mark.parametrize(
    ("file", "key", "status"),
    [
        ("optimizer.pt", "param_groups.0.fused", "pass"),
        ("last/training_args.bin", "optim.arguments.0", "pass"),
        ("last/training_args.bin", "epsilon", "fail"),
        ("optimizer.pt", "param_groups.0.amsgrad", "fail"),
        ("config.json", "tie_word_embeddings", "fail"),
    ],
)
def test_a_saved_choice_of_kernel_is_no_change(file, key, status):
    result = judged(lambda run: trace(saved={file: {key: str(run.side == "base")}}))
    assert result.status == status


def test_a_tensor_that_is_named_like_a_choice_of_kernel_is_compared():
    weights = {"base": array(1.0, 2.0), "head": array(1.0, -2.0)}
    result = judged(lambda run: trace(saved={"last.pt": {"attention.fused": weights[run.side]}}))
    assert result.status == "fail"


def test_a_new_saved_file_is_a_note_unless_it_holds_tensors():
    result = with_head(trace(saved=trace().saved | {"about.json": {"name": "mine"}}))
    assert result and result.notes == ["Only the head saves about.json."]
    assert not with_head(trace(saved=trace().saved | {"best.pt": {"w": array(1.0, 2.0)}}))


def test_what_is_written_outside_the_side_is_named_as_not_seen():
    written = frozenset({"/scratch/out/last.npz", "/home/me/.cache/index"})
    result = with_head(trace(code=replace(trace().code, written_outside=written)))
    assert "/scratch/out/last.npz, which it wrote outside" in " ".join(result.unseen)


def test_what_two_runs_of_the_base_save_differently_is_left_out_and_named():
    def made(run):
        own = {"id": repr(run), "w": array(1.0, 2.0)}
        return trace(saved={"last.pt": own, f"tmp{hash(run)}": {"": "x"}})

    result = judged(made)
    assert result and "id in last.pt" in " ".join(result.unseen)


def test_a_lock_file_that_changed_no_package_is_no_pass():
    question = replace(QUESTION, diff=Diff(package_lists=("uv.lock",)))
    assert "same packages" in with_head(trace(), question).problems[0]
    assert with_head(trace(packages={"torch": "3"}), question)


def unseeded_sampler(repeated, scale=1.0, rollouts=(("step-1", 5),)):
    """Live runs never repeat. Line 3 is the changed one."""

    def made(run):
        code = CodeSeen(lines={"learner.py": {3}}, repeated={"learner.py": repeated})
        if run.rollouts == "replay":
            return trace(scale if run.side == "head" else 1.0, code=code, rollouts=dict(rollouts))
        return trace(1 + zlib.crc32(repr(run).encode()) / 2**32, code=code, rollouts=dict(rollouts))

    return judged(made, replace(QUESTION, can_replay=True))


def test_a_replay_decides_only_a_change_that_it_can_see():
    in_the_learner = unseeded_sampler({3})
    assert in_the_learner and "Sampling" in " ".join(in_the_learner.unseen)
    assert unseeded_sampler({3}, scale=1.01).status == "fail"
    a_constant, unrecorded = unseeded_sampler(set()), unseeded_sampler({3}, rollouts=())
    for result in (a_constant, unrecorded):
        assert (result.status, result.finding) == ("suspect", "unrepeatable")
