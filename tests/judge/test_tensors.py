"""The rule for tensors, on made-up samples of SGD."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from harness.reports.comparison_wording import move_row, what_moved
from harness.runs.probing import read_probe
from harness.runs.tensors import ModuleCall, Samples, Tensors

from .test_comparison import QUESTION, judged, trace

STEPS, SIZE = 6, 256
GRADIENTS = dict(zip("ab", np.random.default_rng(0).normal(size=(2, STEPS, SIZE)), strict=True))


def samples(gradient):
    after = 1 - 0.1 * np.cumsum(gradient, axis=0)
    before, present = np.vstack([np.ones_like(after[:1]), after[:-1]]), np.ones(STEPS, bool)
    tables = (table.astype(np.float32) for table in (before, after, gradient, gradient))
    norms, settings = np.linalg.norm(gradient, axis=1), [{"lr": 0.1, "nesterov": 0}] * STEPS
    return Samples(gradient.shape[1:], *tables, norms, present, ~present, settings)


def compared(
    edit, question=QUESTION, noise=0.01, edit_nudged=lambda g: g, hold=None, hold_base=None
):
    """Each run but the base's first has its own noise. `hold` makes the head's tensors."""
    generator = np.random.default_rng(1)

    def made(run):
        size = noise * (run.side == "head" or bool(run.nudge or run.repeat))
        gradients = {n: g + size * generator.normal(size=g.shape) for n, g in GRADIENTS.items()}
        gradients = (edit if run.side == "head" else edit_nudged if run.nudge else dict)(gradients)
        output = np.ones(64) * (1 + size / 10)
        call = ModuleCall(
            "m", "M", "", [("/t/learner.py", 1, 9)], True, (64,), 2**-7, output, output[:0]
        )
        parameters = {name: {0: samples(g)} for name, g in gradients.items()}
        tensors = Tensors(parameters, dict.fromkeys(parameters, True), {0: [call]}, ranks=1)
        own = hold if run.side == "head" else hold_base
        return trace(tensors=own(gradients) if own else tensors)

    return judged(made, question)


def scaled(factor, steps=slice(None), columns=slice(None)):
    def edit(gradients):
        gradients["b"][steps, columns] *= factor
        return gradients

    return edit


def test_noise_passes_and_the_report_says_what_it_could_not_see():
    result = compared(dict)
    assert (result.status, result.finding, result.runs) == ("pass", "rounding", 3)
    assert re.search(r"under about (2.9|3|3.1)% in a gradient", " ".join(result.unseen))


def test_one_block_of_a_fused_weight_is_enough():
    result = compared(scaled(1.06, columns=slice(32)))
    assert (result.status, result.first_step, result.where.parameters) == ("fail", 1, ["b"])
    assert what_moved(result)[-1] == "Changed lines that ran: learner.py:3."
    moved = {(m.parameter, m.quantity) for m in result.tensors if m.excess > 1}
    assert moved == {("b", "gradient"), ("b", "clipped gradient")}


def test_a_flipped_sign_is_200_percent_and_one_ratio_has_one_size():
    flipped = compared(lambda gradients: {n: -g for n, g in gradients.items()}, noise=0)
    assert flipped.size == pytest.approx(2)
    assert flipped.causes == ["The gradient of every parameter has the opposite sign."]
    tripled = compared(lambda gradients: {n: 3 * g for n, g in gradients.items()}, noise=0)
    assert [(row[0], row[-1]) for row in map(move_row, tripled.moves)] == [
        ("probe/grad_norm", "200.0%")
    ]


def test_a_step_that_tips_over_is_noise_if_the_base_tips_too_but_not_if_it_keeps_coming():
    tips = scaled(1.2, steps=4)
    assert compared(scaled(1.2, steps=1), edit_nudged=tips).status == "pass"
    assert compared(scaled(1.2, steps=1)).first_step == 2
    assert compared(scaled(1.2), edit_nudged=tips).first_step == 1


def test_an_unknown_optimizer_may_flip_a_few_signs_but_not_take_longer_steps():
    def by_sign(rate):
        def hold(gradients):
            moved = {name: samples(rate * np.sign(g)) for name, g in gradients.items()}
            copies = {
                name: {0: replace(samples(g), before=moved[name].before, after=moved[name].after)}
                for name, g in gradients.items()
            }
            return Tensors(copies, ranks=1)

        return hold

    assert compared(dict, hold=by_sign(1), hold_base=by_sign(1)).status == "pass"
    assert compared(dict, hold=by_sign(1.02), hold_base=by_sign(1)).stage == "update"


def test_a_new_nan_is_a_change():
    result = compared(scaled(np.nan, steps=3, columns=5))
    assert (result.status, result.first_step, result.where.parameters[0]) == ("fail", 4, "b")


def test_a_parameter_can_be_ignored_but_not_by_a_glob_for_metrics():
    assert compared(scaled(2), replace(QUESTION, ignore=["probe/b"])).status == "pass"
    assert compared(scaled(2), replace(QUESTION, ignore=["*"])).status == "fail"


def test_flat_shards_are_compared_by_their_joint_norm():
    def flat(gradients):
        halves = np.split(np.hstack(list(gradients.values())), 2, axis=1)
        shards = {rank: samples(half) for rank, half in enumerate(halves)}
        shards = {r: replace(one, before=one.before + r) for r, one in shards.items()}
        return Tensors({"flat": shards}, ranks=2)

    same = compared(dict, hold=flat)
    assert same.status == "pass" and any("joint norm" in line for line in same.unseen)
    assert compared(scaled(1.5), hold=flat).status == "fail"


def test_tensors_on_one_side_only_never_pass():
    result = compared(dict, hold=lambda gradients: Tensors())
    assert result.status == "incomplete" and "only on the base" in result.problems[0]


def test_lost_samples_are_a_problem(tmp_path):
    records = [
        {"format_version": 2, "started": 0},
        {"stepped": [], "samples": {"after": ["gone", 0, 1, 4]}},
    ]
    (tmp_path / "probe").mkdir()
    (tmp_path / "probe/a.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert "samples were lost" in read_probe(tmp_path).problems[0]
