"""Train one tiny model on one task with our trainer and with TRL's, and compare speed and curves.

    .venv/bin/python benchmarks/trainer_vs_trl.py

Both get the same first weights, problems, verifier, batch, loss and optimizer, and one thread.
Speed is samples per CPU second between the first step and the last, so that neither start-up nor
other load counts. TRL runs at the fastest of the settings below, found by a short trial of each.
"""

import argparse
import copy
import json
import math
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
os.environ |= {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1"}

import datasets
import transformers
import trl

from harness.trainer.config import DataConfig, ModelConfig, TrainerConfig
from harness.trainer.loop import train
from harness.trainer.models.loading import load_codec, load_model
from harness.trainer.models.warm_start import warm_start
from harness.trainer.records import Problem
from harness.trainer.tasks.verifiers import final_number
from harness.trainer.tasks.word_problems import WordProblems

TARGET_SPEEDUP = 1.5
PROMPTS, GROUP_SIZE, MAX_TOKENS, LR = 16, 8, 12, 2e-4
MODEL = ModelConfig(name="toy-qwen2", warm_start_steps=350, warm_start_smoothing=0.3)
TRIAL_STEPS = 15
TRL_SETTINGS: dict[str, dict[str, Any]] = {
    "sdpa": {},
    "eager attention": {"attention": "eager"},
    "sdpa, no extra padding": {"pad_to_multiple_of": None},
    "eager attention, no extra padding": {"attention": "eager", "pad_to_multiple_of": None},
    "sdpa, static cache": {"cache_implementation": "static"},
    "sdpa, bf16": {"bf16": True},
}

step_times: list[float] = []


@dataclass(frozen=True)
class Result:
    samples_per_second: float
    rewards: list[float]


def timed_schedule(step: int, config: TrainerConfig) -> float:
    step_times.append(time.process_time())
    return config.lr


class StepTimer(transformers.TrainerCallback):
    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        step_times.append(time.process_time())


def take_speed() -> float:
    speed = (len(step_times) - 1) * PROMPTS * GROUP_SIZE / (step_times[-1] - step_times[0])
    step_times.clear()
    return speed


def run_ours(model: ModelConfig, seed: int, steps: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        parts = {"task": "word_problems", "reward": "final_number"}
        rollout = {"prompts": PROMPTS, "group_size": GROUP_SIZE, "max_tokens": MAX_TOKENS}
        config = {"seed": seed, "max_steps": steps, "run_dir": folder, "lr": LR, "model": model}
        config["parts"] = parts | {"schedule": f"{__name__}.timed_schedule"}
        config["rollout"] = rollout | {"reward_key": "strict"}
        train(TrainerConfig.model_validate(config))
        rows = (Path(folder) / "metrics.jsonl").read_text().splitlines()
    return Result(take_speed(), [json.loads(row)["train/reward"] for row in rows])


class Peer:
    def __init__(self, model: ModelConfig) -> None:
        problems = WordProblems(DataConfig()).train()
        self.codec = load_codec(model, problems)
        self.model = load_model(model, self.codec)
        warm_start(self.model, self.codec, problems, model)
        # Prompts go in as finished text, which spares TRL the chat template.
        texts = [self.codec.tokenizer.decode(p.tokens) for p in self.codec.encode(problems)]
        answers = [problem.answer for problem in problems]
        self.data = datasets.Dataset.from_dict({"prompt": texts, "answer": answers})

    def run(self, seed: int, steps: int, attention: str = "sdpa", **settings: Any) -> Result:
        rewards: list[float] = []

        def reward(completions: list[str], answer: list[str], **_: Any) -> list[float]:
            pairs = zip(answer, completions, strict=True)
            scores = [final_number(Problem("", known), text)["strict"] for known, text in pairs]
            rewards.append(statistics.fmean(scores))
            return scores

        model = copy.deepcopy(self.model)
        model.set_attn_implementation(attention)
        with tempfile.TemporaryDirectory() as folder:
            arguments = trl.GRPOConfig(
                output_dir=folder,
                seed=seed,
                max_steps=steps,
                learning_rate=LR,
                lr_scheduler_type="constant",
                per_device_train_batch_size=PROMPTS * GROUP_SIZE,
                num_generations=GROUP_SIZE,
                max_completion_length=MAX_TOKENS,
                loss_type="dapo",
                optim="adamw_torch_fused",
                use_cpu=True,
                activation_checkpointing=False,
                dataloader_pin_memory=False,
                logging_strategy="no",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                **{"bf16": False, **settings},
            )
            tokenizer = copy.deepcopy(self.codec.tokenizer)
            trainer = trl.GRPOTrainer(
                model, reward, arguments, self.data, None, tokenizer, callbacks=[StepTimer()]
            )
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
        return Result(take_speed(), rewards)

    def fastest_settings(self) -> dict[str, Any]:
        speeds = {}
        for name, settings in TRL_SETTINGS.items():
            speeds[name] = self.run(0, TRIAL_STEPS, **settings).samples_per_second
            print(f"TRL trial, {name}: {speeds[name]:.0f} samples/s", flush=True)
        return TRL_SETTINGS[max(speeds, key=speeds.__getitem__)]


def is_no_worse(label: str, window: slice, ours: list[Result], theirs: list[Result]) -> bool:
    """Whether our mean reward in the window is within two standard errors of TRL's, or above."""
    a, b = ([statistics.fmean(run.rewards[window]) for run in runs] for runs in (ours, theirs))
    error = math.sqrt((statistics.variance(a) + statistics.variance(b)) / len(a))
    our_mean, their_mean = statistics.fmean(a), statistics.fmean(b)
    print(
        f"reward, {label}: ours {our_mean:.3f}, TRL {their_mean:.3f}, "
        f"difference {our_mean - their_mean:+.4f} with standard error {error:.4f}"
    )
    return our_mean - their_mean >= -2 * error


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5, choices=range(2, 101), metavar="N")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    options = parser.parse_args()
    if options.tiny:
        options.seeds, options.steps = 2, 2
    transformers.logging.set_verbosity_error()

    model = MODEL.model_copy(update={"warm_start_steps": 2}) if options.tiny else MODEL
    peer = Peer(model)
    settings = {} if options.tiny else peer.fastest_settings()
    ours, theirs = [], []
    for seed in range(options.seeds):  # in turns, so that a change in load falls on both
        ours.append(run_ours(model, seed, options.steps))
        theirs.append(peer.run(seed, options.steps, **settings))
        speeds = ours[-1].samples_per_second, theirs[-1].samples_per_second
        print(f"seed {seed}: ours {speeds[0]:.0f}, TRL {speeds[1]:.0f} samples/s", flush=True)

    our_speed, their_speed = (
        statistics.median(run.samples_per_second for run in runs) for runs in (ours, theirs)
    )
    speedup = our_speed / their_speed
    print(f"median: ours {our_speed:.0f}, TRL {their_speed:.0f} samples/s: {speedup:.2f} times")
    windows = {"first 10 steps": slice(10), "all steps": slice(None), "last 20": slice(-20, None)}
    curves = [is_no_worse(label, window, ours, theirs) for label, window in windows.items()]
    return 0 if options.tiny or (speedup >= TARGET_SPEEDUP and all(curves)) else 1


if __name__ == "__main__":
    sys.exit(main())
