import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from check_metrics import SourceError, check, load
from check_metrics.readers.console import lines, patterns

PLAIN = r"Update (?P<step>\d+) gave (?P<reward>\S+)"


def log(*values):
    return "".join(f"\x1b[1mUpdate\x1b[0m {n} gave {v} ok\r\n" for n, v in enumerate(values, 1))


@pytest.mark.parametrize("healthy", [1, 20])
@pytest.mark.parametrize("last", ["-0.5", "nan", "NaN", "-inf", "1e-05", "2.5e-05"])
@pytest.mark.parametrize(
    "value", [r" (?P<reward>\S+)", r" (?P<reward>[\d.]+) ok", r".*?(?P<reward>\d+\.\d+)"]
)
def test_a_narrow_pattern_skips_no_line_that_went_wrong(read, value, last, healthy):
    pattern = r"Update (?P<step>\d+) gave" + value
    series = read("a.log", log(*[0.7] * healthy, last), patterns=[pattern])["reward"]
    assert repr(list(series.values())) == repr([0.7] * healthy + [float(last)])


def test_a_minus_sign_is_not_lost_to_what_comes_before_the_group(read):
    pattern = r"Update (?P<step>\d+)\D+(?P<reward>[\d.]+)"
    assert read("a.log", log(-0.5), patterns=pattern)["reward"] == {1: -0.5}


def test_no_match_runs_into_the_next_line(read):
    text = "Update 1 gave\n7 Update 2 gave 0.5\n"
    pattern = r"Update (?P<step>\d+) gave\s+(?P<reward>\S+)"
    assert read("a.log", text, patterns=pattern)["reward"] == {2: 0.5}


def test_a_line_without_a_step_belongs_to_the_last_one_and_names_may_be_captured(read):
    text = "== Step 1,000 ==\n • Avg Reward: 0.5\n • train/kl: 1,234ms\n"
    text += "== Step 2,000 ==\n • Avg Reward: nan\n"
    found = read(
        "a.log", text, patterns=[r"• (?P<name>[^:]+): (?P<value>\S+)", r"Step (?P<step>[\d,]+)"]
    )
    assert found.to_dict() == {
        "Avg Reward": {"1000": 0.5, "2000": "NaN"},
        "train/kl": {"1000": 1234},
    }


def test_several_pairs_of_name_and_value_on_a_line(read):
    pattern = [r"(?P<name>\S+)=(?P<value>\S+)", r"^t(?P<step>\d+)"]
    assert dict(read("a.log", "t3 a/b=1 c=-2\n", patterns=pattern)) == {"a/b": {3: 1}, "c": {3: -2}}


def test_several_patterns_share_the_restart_rule_across_blocks(read, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 500)
    text = log(*range(40)) + "Eval 40: 0.9\n" + log(*range(100, 112))
    history = read("a.log", text, patterns=[PLAIN, r"Eval (?P<step>\d+): (?P<acc>\S+)"])
    assert dict(history) == {"reward": {step: 99 + step for step in range(1, 13)}}


@pytest.mark.parametrize("last", ["Update 3 gave 0.2", "Update 3 ga"])
def test_a_cut_off_last_line_cannot_pass(read, last):
    history = read("a.log", log(0.9512, 0.9567) + last, patterns=PLAIN)
    assert check(history, ['min(data["reward"]) > 0.9']).status == "incomplete"


def test_patterns_work_on_any_thread(read):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(read, "a.log", log(0.5), patterns=PLAIN).result()["reward"] == {1: 0.5}
        with pytest.raises(SourceError, match="whole numbers"):
            pool.submit(read, "a.log", log(0.5), patterns=r"e (?P<step>0\S+) (?P<a>.)").result()


def test_what_was_not_read_is_noted(read):
    history = read("a.log", log(0.5, "n/a"), patterns=[PLAIN, r"Eval (?P<acc>\S+)"])
    assert "'reward' is 'n/a'" in history.notes[0]
    assert "No line of a.log matches" in history.notes[1]


def test_patterns_pick_the_console_log_of_a_folder(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 1, "a": 2}\n')
    (tmp_path / "run.log").write_text(log("inf"))
    assert dict(load(tmp_path, patterns=[PLAIN])) == {"reward": {1: math.inf}}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(?P<step>", "is not valid"),
        (r"Update \d+", "captures no value"),
        (r"gave (?P<reward>\S+)", "No pattern captures the step"),
        (r"Update (?P<step>\d+)", "No pattern captures a value"),
        (r"gave (?P<step>\S+) (?P<a>\S+)", "steps are whole numbers"),
        pytest.param(PLAIN + " " * 10_000, "over the limit", id="long"),
        (r"(?P<step>\d) (?P<a>(a|aa|a?a)+)$", "stopped at the limit"),
    ],
)
def test_a_bad_pattern_is_refused_with_its_cause(read, monkeypatch, pattern, message):
    monkeypatch.setattr(patterns, "MAX_SECONDS", 0.2)
    with pytest.raises(SourceError, match=message):
        read("a.log", log(0.5) + "1 " + "a" * 80 + "!\n", patterns=[pattern])


@pytest.mark.parametrize(
    ("name", "text", "flag", "key"),
    [
        ("a.log", "hello\n", "--pattern", "metrics_patterns:"),
        ("a.csv", "round,a\n1,2\n", "--step-key 'round'", "step_key: 'round'"),
        ("--format.json", "hello {}", "with --format", "with metrics_format:"),
    ],
)
def test_a_refusal_names_the_remedy_of_its_place(read, name, text, flag, key):
    with pytest.raises(SourceError) as raised:
        read(name, text)
    error = pickle.loads(pickle.dumps(raised.value))
    assert flag in str(error)
    assert key in error.at("recipe")
    assert name in error.at("recipe")
    assert flag not in error.at("recipe")
