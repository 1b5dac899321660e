"""Turns weights into scored batches. Synchronous and asynchronous runs both use this one."""

import itertools
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from harness.trainer import checksums
from harness.trainer.config import TrainerConfig
from harness.trainer.errors import TrainerError
from harness.trainer.models.loading import load_codec
from harness.trainer.parts import load_parts
from harness.trainer.protocols import Engine, Sampler
from harness.trainer.records import (
    Completion,
    Mean,
    Metrics,
    Problem,
    Prompt,
    Rollout,
    Sample,
    Sampling,
    Weights,
    mean,
    totals,
)
from harness.trainer.rollout.order import derive_seed, draw
from harness.trainer.rollout.recording import Groups, NoSampler, Recording
from harness.trainer.rollout.rewards import pick_reward, reward_parts

logger = logging.getLogger(__name__)


class RolloutEngine:
    """A task, a sampler and the reward parts: what a rollout function works with."""

    def __init__(self, config: TrainerConfig, before_round: Callable[[], None] | None = None):
        self.config = config
        self.parts = load_parts(config.parts)
        task = self.parts.task(config.data)
        problems = task.train()
        self.problems = problems[: config.data.max_problems]
        self.held_out = task.held_out()[: config.eval.problems] if config.eval.every else ()
        self.codec = load_codec(config.model, problems)
        sampler_class = NoSampler if config.rollout.replay else self.parts.sampler
        self.sampler: Sampler = sampler_class(config, self.codec)
        self.version: int | None = None
        self._before_round = before_round
        folder = config.rollout.replay or config.rollout.record
        self._recording = Recording(folder, config, self.codec) if folder else None
        self._checksums: dict[str, float] = {}

    def sync(self, weights: Weights, version: int) -> None:
        if version != self.version:
            self.parts.weight_sync(self.sampler, weights, version)
            self.version = version

    def rollout(self, step: int) -> Rollout:
        self._checksums = {}
        with self._recorded_as(f"step-{step}"):
            rollout = self.parts.rollout(self, step)
        if not isinstance(rollout, Rollout):
            raise TrainerError(
                f"parts.rollout returned a {type(rollout).__name__}, not a "
                "harness.trainer.records.Rollout."
            )
        return Rollout(rollout.samples, {**rollout.metrics, **self._checksums})

    def generate(self, step: int, round_index: int = 0) -> list[list[Sample]]:
        """One round of scored groups. Each round has its own walk through the problems."""
        if self._before_round:
            self._before_round()
        seed, config = self.config.seed, self.config.rollout
        order_seed = derive_seed(seed, "problems", round_index)
        indices = draw(len(self.problems), config.round_size, step, order_seed)
        token_seed = derive_seed(seed, "tokens", step, round_index)
        sampling = Sampling(config.group_size, config.max_tokens, config.temperature, token_seed)
        problems = [self.problems[index] for index in indices]
        return self._sample(problems, sampling, first_group=round_index * config.round_size)

    def score(self, group: int, prompt: Prompt, completion: Completion) -> Sample:
        """Verifies a completion and shapes its reward. No other code shapes, so it happens once."""
        if completion.finish == "abort":
            return Sample(group, prompt, completion, None, None)
        config = self.config.rollout
        verdict = self.parts.reward(prompt.problem, self.codec.decode(completion.tokens))
        raw = pick_reward(verdict, config.reward_key, len(completion.tokens))
        shaped = None if raw is None else self.parts.shaping(raw, completion, config)
        return Sample(group, prompt, completion, raw, shaped, reward_parts(verdict))

    def evaluate(self) -> Metrics:
        """The raw reward of one greedy response to each held-out problem."""
        config = self.config.rollout
        greedy = Sampling(group_size=1, max_tokens=config.max_tokens, temperature=0.0, seed=0)
        chunk = config.round_size * config.group_size  # no more rows at once than training has
        name = f"evaluation-{self.version}"
        if self._recording and not self._recording.can_supply(name):
            logger.warning("no evaluation was recorded at step %s; it is skipped", self.version)
            return {}
        with self._recorded_as(name):
            rewards = totals(
                sample.raw_reward
                for start in range(0, len(self.held_out), chunk)
                for (sample,) in self._sample(self.held_out[start : start + chunk], greedy, start)
            )
        return {"eval/reward": Mean(mean(rewards), "samples")} if rewards else {}

    def _recorded_as(self, name: str) -> AbstractContextManager[None]:
        return self._recording.part(name) if self._recording else nullcontext()

    def _sample(
        self, problems: Sequence[Problem], sampling: Sampling, first_group: int
    ) -> list[list[Sample]]:
        prompts = self.codec.encode(problems)

        def sample() -> Groups:
            return list(zip(prompts, self.sampler.sample(prompts, sampling), strict=True))

        groups = self._recording.next_round(len(prompts), sample) if self._recording else sample()
        # These cover what was asked for here, so that a change to it shows in a replay too.
        answers = [completion for _, completions in groups for completion in completions]
        self._checksums = self._checksums or {
            "checksum/data": checksums.of_prompts(prompts),
            "checksum/rollout": checksums.of_completions(sampling, answers),
        }
        return [
            [self.score(group, prompt, completion) for completion in completions]
            for group, (prompt, completions) in enumerate(groups, start=first_group)
        ]


def fill_batch(engine: Engine, step: int) -> Rollout:
    """Sample round after round until the filter has kept a batch, or `max_rounds` are spent."""
    config = engine.config.rollout
    generated: list[Sample] = []
    kept: list[list[Sample]] = []
    for round_index in range(config.max_rounds):
        for group in engine.generate(step, round_index):
            generated += group
            scored = [sample for sample in group if sample.raw_reward is not None]
            if config.drop_truncated:  # DAPO's overlong filtering
                scored = [sample for sample in scored if sample.completion.finish != "length"]
            if scored and engine.parts.filter(scored):
                kept.append(scored)
        if len(kept) >= config.prompts:
            break
    trained = tuple(itertools.chain.from_iterable(kept[: config.prompts]))
    return Rollout(trained, engine.parts.gatherer(tuple(generated), trained))


def push_weights(sampler: Sampler, weights: Weights, version: int) -> None:
    sampler.load_weights(weights, version)
