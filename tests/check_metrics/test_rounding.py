"""Rounding is told from change by what nudged runs of the base show."""

import math

import pytest

from check_metrics.rounding import MARGIN, Envelope, Measurements, first_jump, gaps_between

NORM = "grad_norm"
STEPS = range(1, 13)


def trace(norm=lambda step: 0.0, **logged):
    """`norm` gives the relative change of a gradient norm at each step."""
    series = {NORM: {step: (1 + 1 / step) * (1 + norm(step)) for step in STEPS}}
    series |= {name: {step: value(step) for step in STEPS} for name, value in logged.items()}
    return Measurements(series)


def envelope_of(base, *nudged):
    return Envelope(base, [gaps_between(base, one) for one in nudged])


def first_beyond(envelope, head):
    return next((gap.step for gap in envelope.exceeded_by(envelope.base, head)), None)


def test_runs_that_are_nan_at_the_same_steps_have_no_gap_and_a_new_nan_is_never_rounding():
    broken = trace(loss=lambda step: math.nan if step > 4 else 1.0)
    assert gaps_between(broken, broken) == []
    assert first_beyond(Envelope(trace(loss=lambda step: 1.0), guessed=True), broken) == 5


@pytest.mark.parametrize(("times", "step"), [(MARGIN / 2, None), (MARGIN * 2, 1)])
def test_a_difference_is_held_to_a_multiple_of_the_nudges(times, step):
    envelope = envelope_of(trace(), trace(lambda step: 1e-6))
    assert first_beyond(envelope, trace(lambda step: times * 1e-6)) == step


def test_a_change_that_starts_late_gets_no_credit_for_error_that_builds_up():
    envelope = envelope_of(trace(), trace(lambda step: 1e-7 * 2**step))
    assert first_beyond(envelope, trace(lambda step: 1e-7 * 2**step)) is None
    assert first_beyond(envelope, trace(lambda step: 1e-4 * (step >= 10))) == 10


def test_coarse_arithmetic_does_not_excuse_a_large_change():
    envelope = envelope_of(trace(), trace(lambda step: 0.01))
    assert first_beyond(envelope, trace(lambda step: 0.1)) == 1


def test_the_last_printed_digit_may_move_by_one_but_a_count_may_not():
    def printed(loss, count):
        return trace(loss=lambda step: round(4 / step**0.3 + loss, 4), groups=lambda step: count)

    envelope = Envelope(printed(0, 16))
    assert first_beyond(envelope, printed(1e-4, 16)) is None
    assert first_beyond(envelope, printed(3e-4, 16)) == 1
    assert first_beyond(envelope, printed(0, 17)) == 1


def test_a_log_probability_of_the_samples_is_not_taken_for_a_flipped_token():
    def jump(metric, unit=0.0):
        base, other = (trace(**{metric: lambda step, d=d: 0.7 + d * (step > 3)}) for d in (0, 3e-3))
        return first_jump(gaps_between(base, other), unit)

    assert jump("rollout/response_len") == jump("rollout/raw_reward") == 4
    assert jump("rollout/log_probs") is jump("rollout/ref_log_probs") is None
    assert jump("rollout/entropy") is jump("rollout/values", unit=2**-7) is None
