"""Bad checks are refused, with a caret and a way forward."""

import contextlib
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from check_metrics import CheckError, History, SourceError, check

HISTORY = {"m": {1: 1.0, 2: 2.0}, "score": 1.0}


@pytest.mark.parametrize(
    ("text", "underlined", "advice"),
    [
        ('maen(data["m"]) > 0', "maen", "'mean'"),
        ('mean(data["é"], lsat=2) > 0', "lsat=2", "'last'"),
        ('mean(data["m"])', 'mean(data["m"])', "Add a bound"),
        ('data["m"]["100"] > 0', '"100"', "ends at step 40"),
        ('data["m"]["$MAX_STEPS"] > 0', '"$MAX_STEPS"', "unexpanded"),
        ('data["m"][$MAX_STEPS] > 0', "$", "unexpanded"),
        ('data["m"][max_steps] > 0', "max_steps", "'MAX_STEPS'"),
        ('data["m"][-1] > 0', "-1", "last="),
        ('data["m"][MAX_STEPS / 3] > 0', "MAX_STEPS / 3", "//"),
        ('mean(data["m"], last=41) > 0', "41", "does not fit"),
        ('mean(data["m"], last=0) > 0', "0", "1 step or more"),
        ('mean(data["m"], 5, 5) > 0', "5", "No step lies"),
        ('mean(data["m"], last=2, first=3) > 0', "3", "clash"),
        ('mean(data["m"], ignore_top_p=5) > 0', "5", "0 to 1"),
        ('mean("m") > 0', '"m"', "data["),
        ('ratio_above(data["m"]) > 0', 'ratio_above(data["m"])', "threshold"),
        ('data["score"] => 1', ">", ">="),
        ('data["score"] < 1e999', "1e999", "finite"),
        ('data["score"] < 9**9**9**9', "9**9**9**9", "Arithmetic is"),
        ('data["score"] > 5 or 1 > 0', "1 > 0", "reads no metric"),
        ("MAX_STEPS > 1", "MAX_STEPS > 1", "reads no metric"),
        ('data["score"] > 0 # and more', "#", "unchecked"),
        ('__import__("os").getpid() > 0', '__import__("os").getpid', "No such function"),
        ('not near_baseline(data["m"])', 'near_baseline(data["m"])', "whole check"),
        ('near_baseline(data["m"], tolerance=-1)', "-1", "0 or more"),
    ],
)
def test_refusal(text, underlined, advice):
    with pytest.raises(CheckError) as refusal:
        check(HISTORY, [text], max_steps=40)
    _, line, carets, reason = str(refusal.value).splitlines()
    assert line[carets.index("^") : carets.rindex("^") + 1] == underlined
    assert advice in reason


@pytest.mark.parametrize("text", ["-" * 5000 + "1 > 0", "(" * 3000, "1+" * 4000 + "1", "x" * 10**6])
def test_limits(text):
    with pytest.raises(CheckError):
        check(HISTORY, [text])


@pytest.mark.parametrize("text", ['data["m"] > 0', 'mean(data["score"]) > 0'])
def test_a_series_is_not_a_number(text):
    with pytest.raises(CheckError, match="number"):
        check(HISTORY, [text])


WORDS = """
    data["m"] data["score"] data [1] ["2"] mean( max( len( abs( ratio_above( near_baseline( ) ) ,
    last= steps= [ ] - / * > == in not and or 0 1 1e308 MAX_STEPS . \0 lambda: True
"""


@given(st.lists(st.sampled_from(WORDS.split()), max_size=9).map(" ".join) | st.text())
def test_any_text_gives_a_verdict_or_a_refusal(text):
    with contextlib.suppress(CheckError):
        assert check(HISTORY, [text], max_steps=2).status in ("pass", "fail", "incomplete")


@pytest.mark.parametrize("metrics", [[1], {"m": {"one": 1}}, {"m": {1.5: 1}}, {"m": {1: "high"}}])
def test_a_malformed_history_is_refused(metrics):
    with pytest.raises(SourceError, match="train/reward"):
        History(metrics)


def test_errors_survive_pickling():
    with pytest.raises(CheckError) as refusal:
        check(HISTORY, ["1"])
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)
