"""Fills a store with made-up nights, for the benchmarks of the report and the store.

The curves are drawn from a formula. The real judge gives the verdicts.
"""

import hashlib
import math
import random
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import product

from check_metrics import History
from check_metrics.judge import Judge
from check_metrics.schedule import Schedule
from harness.runs.curves.marks import sketch_of
from harness.runs.record import RunRecord
from harness.runs.store import Store

STEPS = 200
SEED_SPREAD = 0.005
# Judging takes longer than reporting, so runs are drawn from this many of each kind.
VARIANTS = 40
CHECKS = [
    'mean(data["rollout/raw_reward"], last=20) > 0.85',
    'not_below_baseline(data["rollout/raw_reward"])',
    'mean(data["train/loss"], last=20) < 0.1',
    'max(data["train/logprob_gap"]) < 0.02',
]
MODELS = ["qwen2.5-1.5b", "qwen2.5-vl-3b", "llama3.1-8b", "glm4.5-air", "qwen3-30b-a3b"]
SETUPS = ["gsm8k-fsdp", "gsm8k-megatron", "dapo-async", "clevr-dtensor", "math-tp2"]
# What happened to a recipe, by its number: the kind of run, from and to so many nights ago.
EVENTS = {
    1: ("low", 0, 0), 6: ("low", 0, 0), 11: ("low", 0, 0), 8: ("crash", 4, 0),
    3: ("lost", 0, 0), 14: ("lost", 0, 0), 9: ("noisy", 0, 0), 12: ("low", 6, 1),
}  # fmt: skip
# What drifts in a recipe, by its number: from and to so many nights ago, and how it came.
DRIFTS = {2: ("reward step", 17, 0), 4: ("time slide", 35, 0), 7: ("reward step", 45, 25)}
BROKEN = {
    "crash": (
        "exception: RuntimeError",
        "RuntimeError: The size of tensor a (511) must match tensor b (512)",
    ),
    "lost": ("node lost", "slurmstepd: error: *** JOB CANCELLED DUE TO NODE FAILURE ***"),
}


def made_up_history(kind: str, seed: int) -> History:
    noise = random.Random(f"{kind}{seed}")
    level = {"low": 0.74, "noisy": 0.905, "sagging": 0.911}.get(kind, 0.92) + noise.gauss(
        0, SEED_SPREAD
    )
    steps = range(1, 71 if kind in BROKEN else STEPS + 1)
    learnt = {step: 1 - math.exp(-step / 40) for step in steps}
    curves = {
        "rollout/raw_reward": lambda s: 0.35 + (level - 0.35) * learnt[s] + noise.gauss(0, 0.02),
        "rollout/raw_reward_filtered": lambda s: 0.48 + 0.1 * learnt[s] + noise.gauss(0, 0.015),
        "train/loss": lambda s: 0.2 - 0.17 * learnt[s] + noise.gauss(0, 0.008),
        "train/logprob_gap": lambda s: abs(noise.gauss(0.005, 0.001)),
    }
    return History({name: {s: curve(s) for s in steps} for name, curve in curves.items()})


@cache
def judge() -> Judge:
    return Judge(Schedule(STEPS), [made_up_history("healthy", -seed) for seed in range(1, 21)])


@cache
def judged(kind: str, variant: int) -> list[tuple[dict[str, object], History]]:
    """The attempts of one verdict: the fields of each record that follow from its curves."""
    histories = [made_up_history(kind, variant)]
    if judge().verdict(histories, CHECKS).status == "suspect":
        histories += [made_up_history("healthy", 1000 * n + variant) for n in (1, 2)]
    verdict = judge().verdict(histories, CHECKS)
    cause, last_line = BROKEN.get(kind, (None, "Training is done."))
    attempts = []
    for history in histories:
        rewards = list(history["rollout/raw_reward"].items())[-19:]
        log = [f"step {step} | reward {value:.4f} | 41,200 tokens/s" for step, value in rewards]
        fields = {
            "status": verdict.status,
            "checks": verdict.checks,
            "problems": verdict.problems,
            "notes": verdict.notes,
            "false_alarm": verdict.false_alarm,
            "whole": cause is None,
            "cause": cause,
            "infrastructure": kind == "lost",
            "log_tail": [*log, last_line],
            "sketch": sketch_of(history, judge(), verdict.checks),
        }
        attempts.append((fields, history))
    return attempts


def packages(ago: int) -> dict[str, str]:
    usual = {f"package-{number}": "1.0.0" for number in range(200)}
    return usual | {
        "sglang": "0.5.4" if ago else "0.5.5",
        "flash-attn": "2.8.1" if ago > 17 else "2.8.3",
        "transformers": "5.1.0" if ago > 4 else "5.2.0",
    }


def fill(store: Store, recipes: int, nights: int) -> None:
    chance = random.Random(0)
    pairs = [f"{model}-{setup}" for model, setup in product(MODELS, SETUPS)]
    tonight = datetime.now(UTC) - timedelta(hours=8)
    for ago in reversed(range(nights)):
        entries = []
        for number in range(recipes):
            size, index = divmod(number, len(pairs))
            name = f"{pairs[index]}-{size + 1}n8g"
            kind, first, last = EVENTS.get(number % 60, ("healthy", 0, 0))
            if not first >= ago >= last:
                kind = "lost" if ago and chance.random() < 0.01 else "healthy"
            drift, began, ended = DRIFTS.get(number % 60, ("", 0, 0))
            drift = drift if began >= ago >= ended else ""
            if drift == "reward step" and kind == "healthy":
                kind = "sagging"
            pace = 1 + 0.1 * (1 - ago / began) if drift == "time slide" else 1
            attempts = judged(kind, chance.randrange(VARIANTS))
            ids = [f"{chance.getrandbits(128):032x}" for _ in attempts]
            for attempt, (fields, history) in enumerate(attempts):
                seed, seconds = chance.randrange(10**9), pace * chance.gauss(3000 + 90 * index, 60)
                record = RunRecord(
                    id=ids[attempt],
                    recipe=name,
                    seed=seed,
                    overrides=[],
                    reproduce=f"converge run {name} --seed {seed}",
                    run_dir="",
                    attempt=attempt,
                    judged_with=[other for other in ids if other != ids[attempt]],
                    fingerprint="made-up",
                    trigger="nightly",
                    hardware="h100",
                    commit=hashlib.sha1(str(ago).encode()).hexdigest(),
                    branch="main",
                    edits=None,
                    started=tonight + timedelta(days=-ago, minutes=number + attempt),
                    seconds=seconds,
                    gpu_hours=8 * (size + 1) * seconds / 3600,
                    packages=packages(ago),
                    **fields,
                )
                entries.append((record, history))
        store.save_all(entries)
