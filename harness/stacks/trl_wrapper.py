"""Runs a script or a module that trains with TRL, and stops it early or holds its rollouts fixed.

    python wrapper.py ORDERS SCRIPT|-m MODULE ARGUMENTS...

ORDERS is a JSON object: `stop_after`, and the keys of a recipe's `params.rollouts`. This file is
copied into the run folder, like resume.py. TRL's own methods change from month to month, so
rollouts are held by hooks on transformers, and a control touches only what a method returns.
"""

from __future__ import annotations

import copy
import functools
import hashlib
import itertools
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
NARROWEST_SPREAD = 1 / 32
PADDING_COLUMNS = 3
SCORES = "_generate_and_score_completions"


def stop_after(steps: int) -> None:
    """`--max_steps` cannot do this, since it also sets the length of the schedules."""
    from transformers import DefaultFlowCallback

    decide = DefaultFlowCallback.on_step_end

    def on_step_end(self: Any, args: Any, state: Any, control: Any, **more: Any) -> Any:
        shortened = copy.copy(state)
        shortened.max_steps = min(state.max_steps, steps)
        return decide(self, args, shortened, control, **more)

    DefaultFlowCallback.on_step_end = on_step_end  # type: ignore[method-assign]


class Draws:
    """The last logits processor of one `generate` call. It leaves each row one possible token.

    A row's random numbers come from its key alone, so it gets the same sample in any batch and on
    any rank. A token that was recorded for the key takes the place of a draw.
    """

    def __init__(self, keys: list[str], recorded: dict[str, list[int]]) -> None:
        self.keys, self._recorded = keys, recorded
        self.tokens: list[Any] = []  # for each position, a tensor of the rows'
        self.logprobs: list[Any] = []
        self.never: int | list[int] | None = None  # tokens that are not drawn

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        import torch

        position = len(self.tokens)
        shares = [int(_digest(key, position)[:12], 16) / 16**12 for key in self.keys]
        logprobs = scores.double().log_softmax(-1)
        chances = logprobs.exp()
        if self.never is not None:
            chances += 1e-30  # Top-p may have left no other token.
            chances[:, self.never] = 0
        totals = chances.cumsum(-1)
        points = totals.new_tensor(shares)[:, None] * totals[:, -1:]
        drawn = torch.searchsorted(totals, points, right=True)[:, 0].tolist()
        given = [self._recorded.get(key, [])[position : position + 1] for key in self.keys]
        chosen = input_ids.new_tensor([old or [new] for old, new in zip(given, drawn, strict=True)])
        self.tokens.append(chosen[:, 0])
        self.logprobs.append(logprobs.gather(1, chosen)[:, 0])
        return torch.full_like(scores, -torch.inf).scatter_(1, chosen, 0.0)


class Rollouts:
    """A sample is known by the step, its prompt and its place in the group."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders
        self._record, self._replay = orders.get("record"), orders.get("replay")
        self._recorded = _read_recording(Path(self._replay)) if self._replay else {}
        self._trainer: Any = None
        self._drawing: Draws | None = None
        self._turns: int | None = None  # calls of `generate` for the batch that is being made
        self._sampled: dict[int, float] = {}  # a token's log-probability, by all that led to it
        self._has_sampled = False

    def install(self) -> None:
        from transformers import GenerationMixin, Trainer

        for owner, name, around in (
            (Trainer, "train", self._train),
            (GenerationMixin, "generate", self._generate),
            (GenerationMixin, "_get_logits_processor", self._processors),
        ):
            setattr(owner, name, _wrapped(getattr(owner, name), around))

    def _train(self, train: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        self._trainer = trainer
        trainer.evaluate = _wrapped(trainer.evaluate, self._evaluate)
        if hasattr(trainer, SCORES):
            setattr(trainer, SCORES, _wrapped(getattr(trainer, SCORES), self._new_batch))
        for order, name, around in (
            ("sampler_logprobs", SCORES, self._score),
            ("padded", SCORES, _padded),
            ("counted_as_full", SCORES, self._counted_as_full),
            ("rewards_shifted", "_calculate_rewards", self._shifted),
        ):
            if order in self._orders:
                if not hasattr(trainer, name):
                    sys.exit(f"params.rollouts.{order} needs a trainer that has `{name}`.")
                setattr(trainer, name, _wrapped(getattr(trainer, name), around))
        if "evaluated" in self._orders:
            _evaluate_at_each_step(trainer)
        result = train(trainer, *args, **kwargs)
        if not self._has_sampled:
            sys.exit("params.rollouts has no effect: the trainer never sampled with `generate`.")
        return result

    def _new_batch(self, score: Any, *args: Any, **kwargs: Any) -> Any:
        self._turns, self._sampled = 0, {}
        return score(*args, **kwargs)

    def _generate(self, generate: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        import torch

        # A reward function may generate with a model of its own.
        if self._trainer is None or model not in self._trainer.model.modules():
            return generate(model, *args, **kwargs)
        prompts: Any = args[0] if args else kwargs.get("input_ids", kwargs.get("inputs"))
        config = kwargs.get("generation_config")
        each = kwargs.get("num_return_sequences") or getattr(config, "num_return_sequences", 1)
        mask = kwargs.get("attention_mask")
        rows = prompts if mask is None else [row[mask[i].bool()] for i, row in enumerate(prompts)]
        contexts = [row.tolist() for row in rows for _ in range(each or 1)]  # as `generate` repeats
        keys = self._keys(contexts)
        if self._replay and not self._recorded.keys() >= set(keys):
            sys.exit(
                f"{self._replay} has no rollouts for the prompts of step "
                f"{self._trainer.state.global_step + 1}. Record them with the same data and seed."
            )
        self._drawing = draws = Draws(keys, self._recorded)
        try:
            # How many numbers torch draws depends on the batch, and TRL shuffles with the next.
            with torch.random.fork_rng([prompts.device] if prompts.is_cuda else []):
                output = generate(model, *args, **kwargs)
        finally:
            self._drawing = None
        if draws.tokens:
            self._has_sampled = True
            self._turns = None if self._turns is None else self._turns + 1
            tokens = torch.stack(draws.tokens, 1).tolist()
            if "sampler_logprobs" in self._orders:
                logprobs = torch.stack(draws.logprobs, 1).tolist()
                for context, drawn, own in zip(contexts, tokens, logprobs, strict=True):
                    self._sampled.update(zip(_prefixes(context, drawn), own, strict=True))
            if self._record:
                _write_recording(Path(self._record), keys, tokens)
        return output

    def _processors(self, build: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        """One that is passed to `generate` would come before temperature, top-k and top-p."""
        processors = build(model, *args, **kwargs)
        config = args[0] if args else kwargs["generation_config"]
        if self._drawing and config.do_sample:
            processors.append(self._drawing)
            self._drawing.never = config.eos_token_id if "full_length" in self._orders else None
        return processors

    def _keys(self, contexts: list[list[int]]) -> list[str]:
        trainer = self._trainer
        # A later turn has only the rows that go on, whose earlier turns tell them apart.
        group = 1 if self._turns else getattr(trainer, "num_generations", 1)
        first = trainer.args.process_index * len(contexts)  # A group may span two ranks.
        run = (trainer.args.seed, trainer.state.global_step)
        return [_digest(*run, row, (first + i) % group) for i, row in enumerate(contexts)]

    def _score(self, score: Any, *args: Any, **kwargs: Any) -> Any:
        """Where the sampler agrees with the learner, this changes nothing but rounding.

        A token that was never drawn after the context that the learner has gets a probability of 1.
        """
        import torch

        batch = score(*args, **kwargs)
        mask = (batch["completion_mask"] * batch.get("tool_mask", 1)).bool()
        rows = zip(batch["prompt_ids"], batch["prompt_mask"], batch["completion_ids"], strict=True)
        found = [
            [
                self._sampled.get(key, 0.0)
                for key in _prefixes(ids[kept.bool()].tolist(), rest.tolist())
            ]
            for ids, kept, rest in rows
        ]
        sampled, own = torch.tensor(found, device=mask.device), batch.get("old_per_token_logps")
        batch["old_per_token_logps"] = torch.where(mask, sampled, 0.0 if own is None else own)
        return batch

    def _counted_as_full(self, score: Any, *args: Any, **kwargs: Any) -> Any:
        batch, config = score(*args, **kwargs), self._trainer.args
        if (tokens := batch.get("num_items_in_batch")) is not None:
            samples = len(batch["completion_mask"]) * config.world_size
            batch["num_items_in_batch"] = tokens * 0 + samples * (config.max_completion_length or 1)
        return batch

    def _shifted(self, calculate: Any, *args: Any, **kwargs: Any) -> Any:
        """Raises a group's rewards by their spread."""
        rewards = calculate(*args, **kwargs)  # of all ranks, with a column for each function
        if not self._trainer.model.training:
            return rewards  # An evaluation may have groups of another size.
        groups = rewards.view(-1, self._trainer.num_generations, rewards.size(1))
        totals = (groups * self._trainer.reward_weights.to(groups.device)).nansum(2, keepdim=True)
        absent = groups.isnan()
        # Where another function scores a sample that this one does not, its None counts as 0.
        is_whole = (absent == absent.all(2, keepdim=True)).all(1, keepdim=True)
        totals = totals.masked_fill(absent.all(2, keepdim=True), float("nan"))
        shifts = _wide_spread(groups) * is_whole * (_wide_spread(totals) > 0)
        return (groups + shifts).view_as(rewards)

    def _evaluate(self, evaluate: Any, *args: Any, **kwargs: Any) -> Any:
        """It takes no random numbers from training, which shuffles its samples with them."""
        import torch

        trainer, device = self._trainer, self._trainer.args.device
        if "evaluated" in self._orders:
            self._trainer = None  # Its samples are in no recording.
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            result = evaluate(*args, **kwargs)
        self._trainer = trainer
        return result


def _wide_spread(groups: Any) -> Any:
    """0 where it is narrow beside the rewards, since advantages would magnify their rounding."""
    absent = groups.isnan()
    highest = groups.masked_fill(absent, -float("inf")).amax(1, keepdim=True)
    lowest = groups.masked_fill(absent, float("inf")).amin(1, keepdim=True)
    spread = (highest - lowest).clamp(min=0)
    return spread * (spread >= NARROWEST_SPREAD * highest.abs())


def _evaluate_at_each_step(trainer: Any) -> None:
    """On the first training prompts, since a script may have no others, or thousands."""
    from transformers import IntervalStrategy

    args = trainer.args
    trainer.eval_dataset = trainer.train_dataset.take(args.world_size)
    args.eval_strategy, args.eval_steps, args.eval_delay = IntervalStrategy.STEPS, 1, 0
    args.per_device_eval_batch_size = getattr(trainer, "num_generations_eval", args.num_generations)
    args.metric_for_best_model, args.load_best_model_at_end = None, False


def _padded(score: Any, *args: Any, **kwargs: Any) -> Any:
    """For a TRL that has no `pad_to_multiple_of`."""
    from torch.nn.functional import pad

    batch = score(*args, **kwargs)
    for name, values in batch.items():
        if values is not None and name.endswith(
            ("completion_ids", "completion_mask", "tool_mask", "token_logps")
        ):
            batch[name] = pad(values, (0, PADDING_COLUMNS))
    return batch


def _wrapped(function: Any, around: Any) -> Any:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(function, *args, **kwargs)

    return wrapper


def _prefixes(context: list[int], tokens: list[int]) -> list[int]:
    """For each of the tokens, a hash of it and of all that came before."""
    hashes = itertools.accumulate([*context, *tokens], lambda *pair: hash(pair), initial=0)
    return list(hashes)[len(context) + 1 :]


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def _write_recording(folder: Path, keys: list[str], tokens: list[list[int]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{os.urandom(8).hex()}.partial"
    content = {
        "format_version": FORMAT_VERSION,
        "completions": dict(zip(keys, tokens, strict=True)),
    }
    draft.write_text(json.dumps(content))
    draft.replace(folder / f"{_digest(*keys)}.json")


def _read_recording(folder: Path) -> dict[str, list[int]]:
    recorded = {}
    for path in sorted(folder.glob("*.json")):
        content = json.loads(path.read_bytes())
        if content.get("format_version") != FORMAT_VERSION:
            sys.exit(f"{path} is not a recording of this release. Record the rollouts again.")
        recorded.update(content["completions"])
    return recorded


def main() -> None:
    _, text, *sys.argv = sys.argv
    orders, is_module = json.loads(text), sys.argv[0] == "-m"
    sys.path[0] = str(Path.cwd() if is_module else Path(sys.argv[0]).resolve().parent)
    if steps := orders.pop("stop_after", None):
        stop_after(steps)
    if orders:
        Rollouts(orders).install()
    if is_module:
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
