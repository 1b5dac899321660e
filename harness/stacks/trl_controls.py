"""TRL's controls, and the differences that it is known to show under them."""

import math
from collections.abc import Iterator
from typing import Any

from harness.recipe.model import Control, Evidence, KnownDifference
from harness.stacks.features import resumed, within
from harness.stacks.trl_source import FLAGS, TrlRun

LENGTHS_VARY = Evidence(
    check='max(data["train/completions/max_length"]) > min(data["train/completions/min_length"])',
    lacks="Every completion has the same length, so a wrong mean or mask would not show. "
    "Raise max_completion_length under verify.set.",
)
# Each runs a feature's code, at a strength that rounds to nothing. The first value is "off".
_IDLE = {
    "beta": (0, 1e-300),
    "entropy_coef": (0, 1e-300),
    "delta": (None, 1e4),
    "off_policy_mask_threshold": (None, 1e4),
    "top_entropy_quantile": (1, 1 - 1e-15),
}
_SCORES = "_generate_and_score_completions"


def all_controls(run: TrlRun) -> dict[str, str]:
    """What each needs of a recipe, for when `controls_of` leaves it out."""
    one_step = "a generation batch that serves one step"
    needs = {
        "accumulated": "a step of more than one sample on each rank",
        "half_the_ranks" if run.recipe.resources.gpus else "two_ranks": (
            f"{one_step}, and an even number of "
            + ("GPUs" if run.recipe.resources.gpus else "samples on each rank")
        ),
    }
    if run.source.fields:
        needs |= {
            "generated_in_halves": f"{one_step}, with an even number of groups",
            "rewards_shifted": "a recent TRL, and rewards that are not scaled by the batch",
            "idle_features": "a loss that is not Liger's, with no KL term or no entropy bonus",
            "twin_loss": "the dapo or bnpo loss on a single micro-batch",
        }
    if run.source.fields and not run.holds_rollouts:
        others = ("padded", "sampler_logprobs", "evaluated")
        needs = dict.fromkeys([*needs, *others], "samples from transformers' generate")
    return {
        name: f"It needs {what}. Arrange that under verify.set." for name, what in needs.items()
    }


def controls_of(run: TrlRun) -> dict[str, Control]:
    name = "activation_checkpointing"
    name = name if run[name] is not None else "gradient_checkpointing"
    saving = within(FLAGS, {"save_strategy": "steps"})
    controls = {
        "checkpointed": Control(set=within(FLAGS, {name: run[name] is False})),
        "resumed": resumed(run.recipe, saving, run.generation_period),
    }
    if not run.source.fields:
        return controls | dict(_splits(run))
    if not run.holds_rollouts:
        return controls  # Each of the others would draw other samples.
    return controls | dict(_splits(run)) | dict(_of_the_rollouts(run)) | dict(_of_the_loss(run))


def _splits(run: TrlRun) -> Iterator[tuple[str, Control]]:
    """The same batch, divided otherwise."""

    def control(flags: dict[str, Any], **params: Any) -> Control:
        overrides = within(FLAGS, flags) | within("params", params)
        return Control(set=overrides, evidence=[LENGTHS_VARY] if run.source.fields else [])

    def divided(batch: int, accumulation: int, generations: int = 1) -> dict[str, Any]:
        """Into such micro-batches, with the generation batch cut in so many."""
        flags = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation}
        if "steps_per_generation" in run:
            batches = run.batches_per_generation * accumulation // run.accumulation
            flags |= {"steps_per_generation": batches // generations}
            return flags | {"generation_batch_size": None}
        return flags

    samples = run.batch * run.accumulation  # of a step, on each rank
    if run.batch > 1:
        parts = next(n for n in (4, *range(2, run.batch + 1)) if run.batch % n == 0)
        yield "accumulated", control(divided(run.batch // parts, run.accumulation * parts))
    elif (common := math.gcd(run.accumulation, run.batches_per_generation)) > 1:
        parts = next(n for n in range(2, common + 1) if common % n == 0)
        yield "accumulated", control(divided(parts, run.accumulation // parts))
    # Where a generation serves several steps, each rank shuffles its own share among them.
    if run.batches_per_generation != run.accumulation:
        return
    half = math.gcd(run.batch, samples // 2)  # a micro-batch that divides half of them
    if run.recipe.resources.gpus == 0 and samples % 2 == 0:
        flags = divided(half, samples // 2 // half)
        yield "two_ranks", control(flags, processes=2 * run.processes)
    elif run.recipe.resources.gpus and run.processes % 2 == 0:
        flags = divided(run.batch, 2 * run.accumulation)
        yield "half_the_ranks", control(flags, processes=run.processes // 2)
    can_halve = "steps_per_generation" in run and samples % 2 == 0 and run["num_iterations"] == 1
    if can_halve and samples // 2 * run.processes % run["num_generations"] == 0:
        half //= 2 if half % 2 == 0 else 1  # so that each generation serves several micro-batches
        halves = control(divided(half, samples // half, generations=2))
        if run["loss_type"] in ("dapo", "cispo", "vespo"):  # Each half would have its own divisor.
            halves = halves.model_copy(update={"needs": {"params.rollouts.counted_as_full": True}})
        yield "generated_in_halves", halves


def _of_the_rollouts(run: TrlRun) -> Iterator[tuple[str, Control]]:
    """`trl_wrapper.py` applies these, where the trainer has the method that it needs."""

    def control(order: str) -> Control:
        return Control(set={f"params.rollouts.{order}": True})

    if "pad_to_multiple_of" in run:
        multiple = 7 if run["pad_to_multiple_of"] != 7 else 11  # few lengths fit it already
        yield "padded", Control(set=within(FLAGS, {"pad_to_multiple_of": multiple}))
    elif _SCORES in run.source.methods:
        yield "padded", control("padded")
    if _SCORES in run.source.methods:
        yield "sampler_logprobs", control("sampler_logprobs")
    if "_calculate_rewards" in run.source.methods and run["scale_rewards"] != "batch":
        yield "rewards_shifted", control("rewards_shifted")
    yield "evaluated", control("evaluated")


def _of_the_loss(run: TrlRun) -> Iterator[tuple[str, Control]]:
    """Other code that must compute the same loss."""
    idle = {flag: faint for flag, (off, faint) in _IDLE.items() if flag in run and run[flag] == off}
    if run["use_adaptive_entropy"]:
        idle.pop("entropy_coef", None)
    # Only these two log anything, and so show that the control took effect. Liger refuses them.
    is_seen = idle.keys() & {"beta", "entropy_coef"}
    if is_seen and not (run["use_liger_kernel"] or run["use_liger_loss"]):
        yield "idle_features", Control(set=within(FLAGS, idle))
    # They divide by the tokens of the generation batch and of the micro-batch.
    twin = {"dapo": "bnpo", "bnpo": "dapo"}.get(run["loss_type"])
    is_one_batch = run.processes == run.accumulation == run.batches_per_generation == 1
    if twin in run.source.losses and is_one_batch:
        yield "twin_loss", Control(set=within(FLAGS, {"loss_type": twin}), evidence=[LENGTHS_VARY])


def known_differences(run: TrlRun) -> list[KnownDifference]:
    """Each is stated in the documentation of `GRPOConfig`, or in a comment on the loss."""
    splits = ("accumulated", "generated_in_halves", "two_ranks", "half_the_ranks")
    halves, known = ("generated_in_halves",), list[KnownDifference]()

    def add(controls: tuple[str, ...], size: float, reason: str, *exact: dict[str, Any]) -> None:
        known.extend(
            KnownDifference(control=name, reason=reason, up_to=size, exact_with=settings)
            for name in controls
            for settings in exact or [{}]
        )

    # A mean over each micro-batch is that over all of them, if they hold as many tokens.
    even: dict[str, Any] = {"params.rollouts.full_length": True}
    if run["mask_truncated_completions"]:
        even |= within(FLAGS, {"mask_truncated_completions": False})
    if run["loss_type"] == "bnpo":
        # TRL sorts a step's samples by length, so its micro-batches are far apart.
        reason = "The bnpo loss divides by the number of tokens in each micro-batch."
        add(splits, 2.0, reason, even, within(FLAGS, {"loss_type": "grpo"}))
    if run["entropy_coef"] or run["use_adaptive_entropy"]:
        add(splits, 0.25, "The entropy bonus is a mean over each micro-batch.", even)
    if (run["top_entropy_quantile"] or 1) < 1:
        add(splits[:2], 1.5, "The entropy quantile is taken over each micro-batch.")
    if (
        run["scale_rewards"] == "batch"
        or run["multi_objective_aggregation"] == "normalize_then_sum"
    ):
        add(halves, 1.0, "Advantages are scaled by the spread in each generation batch.")
    cuts = (run["top_p"] or 1) < 1 or run["top_k"] or run["min_p"]
    if cuts or (run["repetition_penalty"] or 1) != 1:
        reason = "The learner scores tokens without the sampler's top-k, top-p, min-p and penalty."
        add(("sampler_logprobs",), 1.5, reason)
    return known
