import pytest

from check_metrics import SourceError

RAY = "\x1b[36m(TaskRunner pid=7)\x1b[0m "
VERL = "step:{} - actor/kl:-1e-05 - critic/score/mean:np.float64(0.5) - timing_s/step:31.625"
SLIME = "[2026-01-02 03:04:05] data.py:9 - rollout {}: {{'rollout/kl': -1e-05, 'rollout/n': 8}}"


@pytest.mark.parametrize("line", [VERL, SLIME])
@pytest.mark.parametrize(
    "noise",
    [
        RAY + "{}\n",
        "\ufeff{}\r\n\r\n",
        "Training:  8%|█ | 1/12 [00:01<01:00]\r{}\rTraining: 16%\n",
        "Training:  8%|█ | 1/12 [00:01<01:00, 2s/it]" + RAY + "{}Training: 16%|\n",
        "{}\x1b[32m [repeated 3x across cluster]\x1b[0m\n",
        "{}" + RAY + "INFO loaded - shards:4\n",
        "step:9 - think it over\nstep:9 - so we get:4\nglobal_step:9 - a:1\n{}\n",
        "step 9: {{'a', 'b'}}\nsample 9: {{'a/b': 1}}\n{}\n",
    ],
)
def test_metric_lines_read_the_same_among_noise(read, line, noise):
    clean = read("a.log", "".join(line.format(step) + "\n" for step in (0, 1)))
    noisy = read("b.log", "".join(noise.format(line.format(step)) for step in (0, 1)))
    assert {0: -1e-05, 1: -1e-05} in clean.values()
    assert dict(noisy) == dict(clean)
    assert noisy.notes == ()


def test_verl_names_and_values(read):
    line = "step:0 - lr(1e-4):0.010 - val/MATH - hard/a:b@1:1 - mode:eval - kl:nan - n:-inf\n"
    assert read("a.log", line).to_dict() == {
        "lr(1e-4)": {"0": 0.01},
        "val/MATH - hard/a:b@1": {"0": 1},
        "kl": {"0": "NaN"},
        "n": {"0": "-Infinity"},
    }


def test_slime_reprs(read):
    line = (
        "critic-step 4: {'t/a': tensor(0.5, device='cuda:0'), 't/b': nan, 't/text': 'x}, y', "
        "'t/list': [1, (2, {3: 4})], 't/none': None, \"t/it's\": np.float32(2.0)}\n"
    )
    expected = {"t/a": {"4": 0.5}, "t/b": {"4": "NaN"}, "t/it's": {"4": 2}}
    assert read("a.log", line).to_dict() == expected


@pytest.mark.parametrize("line", [VERL, SLIME])
def test_a_last_line_cut_at_any_point_adds_no_point(read, line):
    whole = line.format(1) + "\n" + line.format(2) + "\n"
    for size in range(len(line.format(3))):
        history = read("a.log", whole + line.format(3)[:size])
        assert all(list(series) == [1, 2] for series in history.values())
    assert "cut-off record at line 3" in history.notes[0]
    assert all(3 in series for series in read("a.log", whole + line.format(3)).values())


@pytest.mark.parametrize("line", [VERL, SLIME])
def test_a_broken_line_is_damage_only_if_metrics_follow(read, line):
    start = f"a\rb\n{line.format(1)}\n{line.format(2)[:-9]}\nKilled\n"
    assert "cut-off record at line 3" in read("a.log", start).notes[0]
    with pytest.raises(SourceError, match="line 3 is a damaged metric line"):
        read("a.log", start + line.format(3) + "\n")


def test_lines_are_whole_across_blocks(read, monkeypatch):
    monkeypatch.setattr("check_metrics.readers.console.lines.BLOCK_BYTES", 100)
    log = "".join("x" * step + f"\n{RAY}{VERL.format(step)}\n" for step in range(200))
    assert read("a.log", log)["timing_s/step"] == dict.fromkeys(range(200), 31.625)


def test_a_log_may_open_with_its_settings_as_json(read):
    assert "actor/kl" in read("a.log", '{"lr": 0.1}\n' + VERL.format(1) + "\n")


def test_a_log_without_steps_is_refused_unless_it_is_named_a_console_log(read):
    trl = "{'loss': 0.5, 'reward': 0.25, 'epoch': 0.1}\n"
    with pytest.raises(SourceError, match=r"no metrics by step.*trainer_state\.json"):
        read("a.log", trl)
    assert not read("a.log", trl, format="console")
