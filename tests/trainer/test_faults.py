"""Each fault of the catalogue runs, and is as quiet as its original where that was quiet."""

from pathlib import Path

import pytest

from harness import yaml_files
from harness.trainer.faults.sampling import FailingSync

CATALOGUE = {
    fault["name"]: {key.removeprefix("params.parts."): path for key, path in fault["set"].items()}
    for file in sorted((Path(__file__).parents[2] / "faults").glob("*.yaml"))
    for fault in yaml_files.parse(file.read_text())
    if not fault.get("harmless")
}
NEED_RANKS = {"whitened-on-each-rank", "loss-divided-by-rank-tokens"}
NEED_RESUME = {"optimizer-not-restored", "schedule-advanced-twice-on-resume"}
NEED_ACCUMULATION = {"accumulation-not-scaled", "gradients-cleared-between-micro-batches"}
ONLY_METRICS = {
    "overlong-penalty-twice",
    "kl-of-last-micro-batch",
    "reward-mixed-into-kl",
    "logged-reward-ignores-weights",
    "maximum-averaged",
    "raw-reward-after-filter",
    "trainer-publishes-raw-reward",
}
EVERY_FEATURE = {
    "max_steps": 4,
    "model": {"warm_start_steps": 25},
    "parts": {"task": "custom_parts.FewProblems", "reward": "custom_parts.graded"},
    "rollout": {
        "prompts": 4,
        "prompts_per_round": 8,
        "max_tokens": 10,
        "temperature": 0.9,
        "reward_key": "even",
        "overlong_buffer": 8,
        "drop_truncated": True,
    },
    "loss": {"kl_coef": 0.1},
    "train": {"minibatches": 2, "accumulation_steps": 2, "lr_warmup_steps": 6},
}


@pytest.fixture(scope="module")
def train(make_config, run, tmp_path_factory):
    """Keeps the healthy runs, which many tests compare with."""
    kept = {}

    def rows(fault=None, accumulation_steps=2, resumed=False):
        key = (fault, accumulation_steps, resumed)
        if key not in kept:
            values = EVERY_FEATURE | {
                "parts": EVERY_FEATURE["parts"] | CATALOGUE.get(fault, {}),
                "train": EVERY_FEATURE["train"] | {"accumulation_steps": accumulation_steps},
            }
            config = make_config(**values, checkpoint={"every": 2})
            if resumed:
                run(config.model_copy(update={"max_steps": 2}))
            kept[key] = run(config)
        return kept[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONVERGE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield rows


def same(rows, others):
    return rows == [pytest.approx(row, rel=1e-4, abs=1e-5) for row in others]


@pytest.mark.parametrize("fault", sorted(CATALOGUE.keys() - NEED_RANKS))
def test_a_fault_changes_the_history(train, fault, monkeypatch):
    monkeypatch.setattr(FailingSync, "FAILS_FROM", 2)
    rows, healthy = train(fault, resumed=fault in NEED_RESUME), train()
    assert len(rows) == len(healthy)
    assert not same(rows, healthy)
    if fault in ONLY_METRICS:
        assert [r["train/grad_norm"] for r in rows] == [r["train/grad_norm"] for r in healthy]


@pytest.mark.parametrize("fault", sorted(NEED_RANKS | NEED_RESUME | NEED_ACCUMULATION))
def test_a_fault_that_needs_a_control_is_silent_without_one(train, fault):
    assert same(train(fault, accumulation_steps=1), train(accumulation_steps=1))


def test_the_healthy_trainer_matches_its_controls(train):
    assert same(train(accumulation_steps=1), train())
    assert train(resumed=True) == train()
