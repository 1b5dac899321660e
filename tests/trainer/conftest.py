import json
from pathlib import Path

import pytest

from harness.trainer.config import TrainerConfig

HERE = Path(__file__).parent

SMALL_RUN = {
    "seed": 7,
    "max_steps": 3,
    "lr": 1e-3,
    "model": {"name": "toy-qwen2"},
    "parts": {"task": "word_problems", "reward": "custom_parts.even_length"},
    "rollout": {"prompts": 4, "group_size": 4, "max_tokens": 6},
}


@pytest.fixture(autouse=True)
def _custom_parts_and_no_hub(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setenv("PYTHONPATH", str(HERE))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture(scope="session")
def make_config(tmp_path_factory):
    """A config for a small run in a new folder. A section given here updates the default one."""

    def make(**changes):
        values = SMALL_RUN | {"run_dir": tmp_path_factory.mktemp("run")}
        for key, value in changes.items():
            values[key] = values.get(key, {}) | value if isinstance(value, dict) else value
        return TrainerConfig.model_validate(values)

    return make


@pytest.fixture(scope="session")
def read_rows():
    """A run's metric rows, without the timings, which never repeat."""

    def read(config):
        lines = (config.run_dir / "metrics.jsonl").read_text().splitlines()
        return [{k: v for k, v in json.loads(line).items() if "time/" not in k} for line in lines]

    return read


@pytest.fixture(scope="session")
def run(read_rows):
    """Train in this process, and return the metric rows."""
    from harness.trainer.loop import train

    def train_and_read(config):
        train(config)
        return read_rows(config)

    return train_and_read
