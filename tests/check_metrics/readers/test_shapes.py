"""Console logs that need no pattern, and small formats with no step column."""

import math

import pytest

from check_metrics import SourceError, check, load

NOISE = "number of parameters: 0.80M\nStep 2: add 5\nsaved step 10 to disk in 3.5 s\nmax_steps: 9\n"
SHAPES = {
    "step {n}: train loss 4.1, val loss {v}": {"train loss": 4.1, "val loss": None},
    "iter {n}: loss {v}, time 61.20ms, mfu -100.00%": {"loss": None, "time": 61.2, "mfu": -100},
    "step:{n}/500 val_loss:{v} train_time:1000ms": {"val_loss": None, "train_time": 1000},
    " [2026-01-02 03:04:05] iteration   {n}/   50 | elapsed time per iteration (ms): 373.8 | "
    "lm loss: {v} | number of nan iterations:   0 |": {
        "elapsed time per iteration (ms)": 373.8,
        "lm loss": None,
        "number of nan iterations": 0,
    },
    " validation loss at iteration {n} | lm loss value: {v} | ": {"lm loss value": None},
    "[rank0]:[titan] 2026-01-02 03:04:05,678 - root - INFO - \x1b[31mstep: {n}  \x1b[32mloss:  {v}"
    "  \x1b[33mmemory:  1.34GiB(0.96%)  \x1b[36mtps: 1,234\x1b[39m": {
        "loss": None,
        "memory": 1.34,
        "tps": 1234,
    },
    "step {n}/74 | loss {v} (+nanz)| lr 6.0e-04 | 80.6 ms": {"loss": None, "lr": 6e-4},
    "global_step={n}, episodic_return=[{v}]": {"episodic_return": None},
    "train.py:9 epoch: 1 loss={v} step={n} eta: 0:01:02 lr=0.5": {"loss": None, "lr": 0.5},
    "Epoch {n}/50 - loss: {v} - acc: 0.5": {"loss": None, "acc": 0.5},
    "{{'loss': '{v}', 'global_step/max_steps': '{n}/50', 'eta': '4m 8s'}}": {"loss": None},
    'INFO {{"step": {n}, "loss": {v}}}': {"loss": None},
}


@pytest.mark.parametrize("shape", SHAPES, ids=range(len(SHAPES)))
@pytest.mark.parametrize("last", ["3.25", "-1.2E+01", "nan", "-inf"])
def test_common_shapes_keep_their_names_and_every_value(read, shape, last):
    lines = [shape.format(n=10, v="3.5"), shape.format(n=20, v=last)]
    history = read("train.log", NOISE + "\n".join(lines) + "\n" + NOISE)
    expected = {
        name: {10: 3.5, 20: float(last)} if value is None else {10: value, 20: value}
        for name, value in SHAPES[shape].items()
    }
    assert history.to_dict() == type(history)(expected).to_dict()
    assert history.notes == ()


def test_an_evaluations_loss_does_not_replace_trainings(read):
    log = "validate step: 1  loss: 2.5\nstep: 1  loss: 1.5\n"
    assert dict(read("a.log", log)) == {"loss": {1: 1.5}, "val loss": {1: 2.5}}


def test_an_rl_stacks_lines_rule_out_looser_shapes(read):
    assert list(read("a.log", "Step 1: area = 2.5\nstep:1 - a/b:2\n")) == ["a/b"]


def test_a_last_line_that_was_cut_cannot_pass(read):
    log = "step 1: loss 0.9512\nstep 2: loss 0.9567\nstep 3: loss 0.2"
    assert check(read("a.log", log), ['min(data["loss"]) > 0.9']).status == "incomplete"
    assert read("a.log", log + "345")["loss"][3] == 0.2345


def hugging_face(steps, bars):
    lines = []
    for step in steps:
        bar = f"\r 50%|##  | {step}/30 [00:01<00:01, 9it/s]" * bars
        lines.append(f"\r   \r{{'loss': '{step / 10}', 'epoch': '{step / 100}'}}\n{bar}")
        if step == 20:
            inner = "\n\r  0%|    | 0/5 [00:00<?, ?it/s]\x1b[A" * bars
            lines.append(f"{inner}\r{{'eval_loss': 0.5, 'epoch': 0.2}}\n{bar}")
    return "".join(lines)


def test_hugging_faces_dicts_take_their_steps_from_the_progress_bar(read):
    history = read("a.log", hugging_face([10, 20, 30], bars=True))
    assert (history["loss"], history["eval_loss"]) == ({10: 1, 20: 2, 30: 3}, {20: 0.5})
    assert history.notes == ()


@pytest.mark.parametrize("before", ["", "\r100%|####| 30/30 [00:03<00:00, 9it/s]\n"])
def test_without_a_bar_beside_each_they_are_counted(read, before):
    history = read("a.log", before + hugging_face([10, 20, 30], bars=False) + before)
    assert (history["loss"], history["eval_loss"]) == ({1: 1, 2: 2, 3: 3}, {2: 0.5})
    assert "logging_steps=1" in history.notes[0]
    assert read("a.log", hugging_face([10, 20, 30, 10], bars=False))["loss"] == {1: 1}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "epoch,loss\n1,0.5\n2,0.25\n"),
        ("results.csv", "      epoch,   loss\n          1,    0.5\n          2,   0.25\n"),
        ("progress.txt", "Epoch\tloss\tStopIter\n1\t0.5\t79\n2\t0.25\t79\n"),
        ("a.jsonl", '{"current_steps": 1, "loss": 0.5}\n{"current_steps": 2, "loss": 0.25}\n'),
        (
            "logging.jsonl",
            '{"loss": 0.5, "global_step/max_steps": "1/2"}\n'
            '{"loss": 0.25, "global_step/max_steps": "2/2"}\n{"global_step": 2, "memory": 1}\n',
        ),
        ("llama3.txt", "1 0.5\n2 0.25\n"),
        ("llama3.txt", "# ngpu: 8\n# step loss grad_norm\n1 0.5 3\n2 0.25 nan"),
    ],
)
def test_steps_that_need_no_flag(read, name, text):
    assert read(name, text)["loss"] == {1: 0.5, 2: 0.25}


def test_a_damaged_or_unnamed_column_is_refused(read):
    with pytest.raises(SourceError, match="3 columns and no names"):
        read("a.txt", "1 0.5 3\n2 0.25 3\n")
    with pytest.raises(SourceError, match="line 2"):
        read("a.txt", "1 0.5\n2\n3 0.25\n")


def test_a_log_by_step_comes_before_a_guess_in_a_folder(tmp_path):
    (tmp_path / "epochs.csv").write_text("epoch,a\n1,2\n")
    (tmp_path / "other.log").write_text("step 1: b 0.5\n")
    assert list(load(tmp_path)) == ["a"]
    (tmp_path / "run.log").write_text("step:1 - c/d:2\n")
    assert list(load(tmp_path)) == ["c/d"]


def test_a_monitor_counts_steps_by_episode_length_across_its_environments(tmp_path):
    (tmp_path / "0.monitor.csv").write_text('#{"t_start": 10}\nr,l,t\r\n1,20,1\r\nnan,35,4\r\n')
    (tmp_path / "1.monitor.csv").write_text('#{"t_start": 11}\nr,l,t\n2,200,1\n5,7')
    alone = load(tmp_path / "0.monitor.csv")["r"]
    assert list(alone) == [20, 55]
    assert math.isnan(alone[55])
    merged = load(tmp_path)
    assert merged["l"] == {20: 20, 220: 200, 255: 35}
    assert "cut-off" in merged.notes[0]


SAVED = "[saver][INFO] - Saved checkpoint (epoch 1 @ 20 updates, score 1.5)\n"


@pytest.mark.parametrize(
    "line",
    [
        '[inner][INFO] - {{"epoch": 1, "update": 0.5, "loss": "{v}", "num_updates": "{n}"}}',
        "INFO | train_inner | epoch 001:  {n} / 500 loss={v}, wps=9.5, num_updates={n}, lr=0.1",
        "INFO | train | epoch 001 | loss {v} | ppl 9.5 | num_updates {n} | lr 0.1",
    ],
)
def test_fairseqs_lines_are_read_by_update(read, line):
    lines = [line.format(n=n, v=v) + "\n" for n, v in [(10, "3"), (20, "nan"), (30, "2.5")]]
    history = read("train.log", SAVED.join(lines))
    assert history.to_dict()["loss"] == {"10": 3, "20": "NaN", "30": 2.5}


@pytest.mark.parametrize("stray", [SAVED, "Saved step 20, score 1.5\n", "step:20 - a/b:1.5\n"])
@pytest.mark.parametrize(
    "line",
    ['INFO {"n": 3, "loss": "0.5"}', "[3/9] lr 0.1 loss 0.5", " 5%|# | 1/20 [lr=1, loss=nan]"],
)
def test_a_few_lines_never_stand_for_a_log_in_another_form(read, stray, line):
    with pytest.raises(SourceError, match=r"5 lines with .*loss' in no known form.*--pattern"):
        read("train.log", f"{line}\n" * 5 + stray)


@pytest.mark.parametrize(
    "line",
    [
        "Decode batch. #running-req: 3, accept len: 1.5, gen throughput (token/s): 91.5",
        " 5%|# | 1/20 [00:01<00:01, lr=0.1, train_loss=0.5]",
        "Computing the reward for 128 samples took 3.2 s",
    ],
)
def test_chatter_is_no_other_form(read, line):
    assert list(read("train.log", f"{line}\n" * 5 + "step 1: loss 0.5\n")) == ["loss"]


def test_hugging_faces_dicts_outweigh_a_stray_line(read):
    log = hugging_face([10, 20, 30], bars=True) + "\nSaved step 30, size 1.5\n"
    assert read("a.log", log)["loss"] == {10: 1, 20: 2, 30: 3}


def test_bare_lists_are_numbered_from_1(read, tmp_path):
    assert dict(read("ref_losses_fsdp.json", "[\n 1.5,\n 1.25\n]")) == {"loss": {1: 1.5, 2: 1.25}}
    history = read("golden.json", '{"loss": [1.5, null, NaN], "acc": [1], "seconds": 3}')
    assert history.to_dict() == {"loss": {"1": 1.5, "3": "NaN"}, "acc": {"1": 1}, "seconds": 3}
    assert "numbered from 1" in history.notes[0]
    (tmp_path / "train.log").write_text("step 1: b 0.5\n")
    assert list(load(tmp_path)) == ["b"]
    with pytest.raises(SourceError, match="'loss' at step 2 is 'n/a'"):
        read("a.json", '{"loss": [1.5, "n/a"]}')
    with pytest.raises(SourceError, match="not all as long as 'step'"):
        read("a.json", '{"step": [10, 20], "loss": [1.5]}')


@pytest.mark.parametrize(
    ("header", "hint"),
    [
        (",agent,task,seed,frame,episode_reward,hour", "as in --step-key 'frame',"),
        ("reward_per_episode,batch_size,episode_idx", "as in --step-key 'episode_idx',"),
        ("episode_reward,episode_length,time_per_step", "with --step-key, or"),
    ],
)
def test_the_hint_for_a_step_key_names_only_a_counter(read, header, hint):
    with pytest.raises(SourceError, match=hint):
        read("a.csv", f"{header}\n{','.join('1' * len(header.split(',')))}\n")
