"""Runs on real Ray, each in its own process, so that the trainer is the first to import it."""

import ipaddress
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

HERE = Path(__file__).parent
DEADLINE_S = 600

VISION = {"model": {"name": "toy-qwen2.5-vl"}, "parts": {"task": "clevr"}}
POLICIES = {
    "sharded": VISION | {"loss": {"kl_coef": 0.1}, "train": {"minibatches": 2}},
    "lockstep": {"parts": {"filter": "mixed"}, "rollout": {"overlong_buffer": 3}},
    "lagged": {},
}
PLACEMENTS = {
    "sharded": {"train": {"minibatches": 2, "ranks": 2, "accumulation_steps": 3}},
    "lockstep": {"rollout": {"overlong_buffer": 3, "actors": 1}},
    "lagged": {"rollout": {"actors": 1, "max_staleness": 2, "fixed_lag": True}},
}


def launch(config):
    """Run the trainer, noting every process that it starts and every address that they use."""
    path, log = config.run_dir / "trainer.json", config.run_dir / "stderr"
    path.write_text(config.model_dump_json())
    command = [sys.executable, "-m", "harness.trainer", path]
    with log.open("w") as stderr:
        trainer = psutil.Popen(command, stderr=stderr, env=os.environ | {"PYTHONPATH": str(HERE)})
    family, addresses = {trainer}, set()
    deadline = time.monotonic() + DEADLINE_S
    try:
        while trainer.poll() is None:
            assert time.monotonic() < deadline, log.read_text()
            with suppress(psutil.Error):
                for process in [trainer, *trainer.children(recursive=True)]:
                    family.add(process)
                    sockets = process.net_connections()
                    addresses |= {end.ip for s in sockets for end in (s.laddr, s.raddr) if end}
            time.sleep(1)
        psutil.wait_procs(family, timeout=10)
    finally:
        survivors = [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
        for process in survivors:
            process.kill()
    assert not survivors
    return SimpleNamespace(status=trainer.returncode, log=log.read_text(), addresses=addresses)


def of_policy(rows, name):
    prefix = f"{name}/"
    return [{k.removeprefix(prefix): v for k, v in r.items() if k.startswith(prefix)} for r in rows]


@pytest.fixture(scope="module")
def twins(make_config, run, read_rows):
    """Seven steps in one process, and the last five again on Ray from the same checkpoint."""
    shared = {"lr": 3e-4, "eval": {"every": 2, "problems": 8}}
    start = make_config(max_steps=2, policies=POLICIES, checkpoint={"every": 2}, **shared)
    rest = {"max_steps": 7, "checkpoint": {"every": 7, "resume_from": start.run_dir}, **shared}
    inline = make_config(policies=POLICIES, **rest)
    on_ray = make_config(policies={n: POLICIES[n] | PLACEMENTS[n] for n in POLICIES}, **rest)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(HERE)
        run(start)
        run(inline)
    outcome = launch(on_ray)
    assert outcome.status == 0, outcome.log
    configs = inline, on_ray
    return SimpleNamespace(
        rows=lambda name: [of_policy(read_rows(config), name) for config in configs],
        states=[torch.load(config.run_dir / "checkpoint.pt")["learners"] for config in configs],
        addresses=outcome.addresses,
    )


def test_two_ranks_match_one(twins):
    one, two = twins.rows("sharded")
    assert len(two) == 8 and two[-1]["train/kl"] > 0
    for expected, row in zip(one, two, strict=True):
        assert row == pytest.approx(expected, rel=1e-3, abs=1e-5)
    one, two = (state["sharded"] for state in twins.states)
    torch.testing.assert_close(two["optimizer"], one["optimizer"], atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(two["weights"], one["weights"], atol=1e-4, rtol=0)


def test_an_actor_with_no_lag_filters_shapes_and_logs_as_the_synchronous_path(twins):
    inline, on_actor = twins.rows("lockstep")
    assert on_actor == inline
    assert on_actor[-1]["rollout/shaped_reward"] < on_actor[-1]["rollout/raw_reward"]


def test_a_fixed_lag_is_exact_and_is_corrected_for(twins):
    rows = twins.rows("lagged")[1][3:]
    assert [row["rollout/weight_version_min"] for row in rows] == [2, 2, 2, 3, 4]
    assert [row["rollout/weight_version_max"] for row in rows] == [2, 2, 2, 3, 4]
    assert [row["train/staleness_max"] for row in rows] == [0, 1, 2, 2, 2]
    weights = [row["train/importance_weight"] for row in rows]
    assert abs(weights[0] - 1) < 1e-5 < abs(weights[-1] - 1)


def test_ray_and_the_ranks_stay_on_loopback(twins):
    addresses = [ipaddress.ip_address(text.removeprefix("::ffff:")) for text in twins.addresses]
    assert addresses and all(address.is_loopback for address in addresses)


@pytest.fixture(scope="module")
def free_running(make_config, read_rows):
    """Two actors that take the newest weights for each round, until one of them is killed."""
    parts = {"rollout": "custom_parts.overlaps_then_dies"}
    config = make_config(max_steps=20, parts=parts, rollout={"actors": 2, "max_staleness": 3})
    return launch(config), read_rows(config)


def test_a_free_running_window_spans_versions_within_the_bound(free_running):
    _, rows = free_running
    assert (rows[1]["rollout/weight_version_min"], rows[1]["rollout/weight_version_max"]) == (0, 1)
    assert (rows[1]["train/staleness"], rows[1]["train/staleness_max"]) == (0.5, 1)
    assert all(0 <= r["step"] - 1 - r["rollout/weight_version_min"] <= 3 for r in rows)


def test_a_dead_actor_ends_the_run_with_its_cause(free_running):
    outcome, rows = free_running
    assert (outcome.status, len(rows)) == (1, 7)
    assert outcome.log.splitlines()[-1].startswith("error: rollout actor 0 died: ")
    assert "was killed or crashed" in outcome.log.splitlines()[-1]
    assert "Traceback" not in outcome.log


def test_a_dead_rank_is_named_and_not_the_peer_that_lost_it(make_config):
    parts = {"learner": "custom_parts.LearnerWhoseSecondRankDies"}
    outcome = launch(make_config(parts=parts, train={"ranks": 2}))
    assert outcome.status == 1
    assert outcome.log.splitlines()[-1].startswith("error: learner rank 1 died: ")
