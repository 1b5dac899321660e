"""From a verifier's answer to a reward, its shaping, and the filters that read it."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from harness.trainer.config import RolloutConfig
from harness.trainer.errors import TrainerError
from harness.trainer.records import Completion, Reward, Sample, totals


def pick_reward(verdict: Any, key: str | None, length: int) -> Reward | None:
    """The reward in what a verifier returned. None if there is none, or `key` does not find it."""
    if isinstance(verdict, Mapping):
        verdict = verdict.get(key)
    if hasattr(verdict, "tolist"):  # numpy and torch, both scalars and vectors
        verdict = verdict.tolist()
    if verdict is None:
        return None
    if isinstance(verdict, Real):
        return float(verdict)
    per_token = isinstance(verdict, list | tuple) and all(isinstance(v, Real) for v in verdict)
    if per_token and len(verdict) == length:
        return tuple(map(float, verdict))
    raise TrainerError(
        f"parts.reward returned {verdict!r:.80}. A reward is a number, a list with one for each "
        f"of the response's {length} tokens, a dict of those, or None."
    )


def reward_parts(verdict: Any) -> tuple[tuple[str, float], ...]:
    """The numbers in a dict reward, to be logged beside the one that is trained on."""
    items = verdict.items() if isinstance(verdict, Mapping) else ()
    return tuple((str(key), float(value)) for key, value in items if isinstance(value, Real))


def penalise_overlong(reward: Reward, completion: Completion, config: RolloutConfig) -> Reward:
    """DAPO's soft overlong penalty (Yu et al., 2025): it grows over the last tokens allowed."""
    excess = len(completion.tokens) - (config.max_tokens - config.overlong_buffer)
    if not config.overlong_buffer or excess <= 0:
        return reward
    penalty = excess / config.overlong_buffer * config.overlong_factor
    if isinstance(reward, tuple):
        return (*reward[:-1], reward[-1] - penalty)
    return reward - penalty


def keep_all(group: Sequence[Sample]) -> bool:
    return True


def is_mixed(group: Sequence[Sample]) -> bool:
    """Dynamic sampling. Reads raw rewards, or a length penalty would keep solved prompts in."""
    return len(set(totals(sample.raw_reward for sample in group))) > 1
