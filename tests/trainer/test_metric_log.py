import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from check_metrics import load
from harness.trainer.errors import TrainerError
from harness.trainer.metric_log import open_log

OFFLINE_WANDB = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB__DISABLE_STATS": "true",
    "WANDB__DISABLE_META": "true",
    "WANDB__DISABLE_MACHINE_INFO": "true",
}


def test_each_row_is_on_disk_when_its_step_ends(make_config, read_rows):
    config = make_config()
    with open_log(config) as log:
        log.record("learner", {"a": np.float32(0.5), "b": torch.tensor(2)})
        log.commit(1)
        assert read_rows(config) == [{"step": 1, "a": 0.5, "b": 2.0}]


@pytest.mark.parametrize(
    ("writer", "metrics", "message"),
    [
        ("learner", {"earlier": 1}, "belongs to the rollout"),
        ("rollout", {"now": 1}, "twice in one step"),
        ("rollout", {"step": 1}, "belongs to the log itself"),
        ("rollout", {"other": [1, 2]}, "no number"),
    ],
)
def test_what_would_corrupt_a_series_is_refused(make_config, writer, metrics, message):
    with open_log(make_config()) as log:
        log.record("rollout", {"earlier": 0})
        log.commit(1)
        log.record("rollout", {"now": 0})
        with pytest.raises(TrainerError, match=message):
            log.record(writer, metrics)


def test_tensorboard_and_wandb_get_the_same_rows(make_config, run, monkeypatch, tmp_path):
    folders = dict.fromkeys(
        ["WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"], str(tmp_path)
    )
    for name, value in (OFFLINE_WANDB | folders).items():
        monkeypatch.setenv(name, value)
    import wandb

    config = make_config(logging={"tensorboard": True, "wandb_project": "test"})
    try:
        expected = {row["step"]: row["train/entropy"] for row in run(config)}
    finally:
        wandb.teardown()
    events = EventAccumulator(str(config.run_dir / "tensorboard")).Reload()
    assert {e.step: e.value for e in events.Scalars("train/entropy")} == pytest.approx(expected)
    (wandb_file,) = config.run_dir.glob("wandb/offline-run-*/*.wandb")
    assert dict(load(wandb_file)["train/entropy"]) == expected
