"""TRL's features, for the `GRPOConfig` of the very TRL that is to be verified.

A commit gets only the settings that it has. A new loss type or a new float becomes a feature by
itself, and any other new setting is reported as uncovered. A new switch might turn on a service.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from harness.recipe.model import Evidence, Feature, Recipe
from harness.stacks.features import Setting, StackFeatures, within
from harness.stacks.settings import TrainerSettings
from harness.stacks.trl_controls import LENGTHS_VARY, all_controls, controls_of, known_differences
from harness.stacks.trl_source import FLAGS, TrlRun, read_source

_PRELOAD = (
    *("torch._dynamo", "torch.distributed.launcher", "torch.utils.tensorboard", "datasets"),
    *("transformers.trainer", "transformers.pipelines", "transformers.modeling_layers"),
    *("transformers.generation.utils", "transformers.hf_argparser", "rich.console"),
    *("trl.trainer.grpo_trainer", "trl.scripts.utils"),
    *("wandb", "mlflow", "peft"),  # A TRL in the tree imports those that are installed.
)

_SOME_ARE_CUT = Evidence(
    check='mean(data["train/completions/clipped_ratio"]) > 0',
    lacks="No completion reaches max_completion_length. Lower it under verify.set.",
)
_POLICY_MOVES = Evidence(
    check='max(data["train/kl"]) > 1e-7',
    lacks="The policy never leaves the reference. Raise learning_rate under verify.set.",
)
_CLIPS = Evidence(
    check='max(data["train/clip_ratio/high_mean"]) > 0',
    lacks="No ratio is ever clipped. Raise learning_rate under verify.set.",
)

# A batch's second step is off policy, and clips at this epsilon even after one small update.
_OFF_POLICY = {"num_iterations": 2, "epsilon": 0.02, "epsilon_high": None}
_KL = {"beta": 0.5}
_SYNCED = _KL | {"sync_ref_model": True, "ref_model_sync_steps": 1}
# The entropy is always under this target, so the coefficient rises at each step.
_ADAPTIVE = {"use_adaptive_entropy": True, "entropy_coef": 0.1, "entropy_coef_delta": 0.1}
_RISING = _ADAPTIVE | {"entropy_target": 100.0}
_SETTINGS = (
    Setting("beta", (0.5, 0.1)),
    Setting("use_bias_correction_kl", (True, False), _KL, [_POLICY_MOVES]),
    Setting("sync_ref_model", (True,), _SYNCED | {"sync_ref_model": False}, [_POLICY_MOVES]),
    Setting("ref_model_mixup_alpha", (0.9, 0.3), _SYNCED, [_POLICY_MOVES]),
    Setting("ref_model_sync_steps", (2,), _SYNCED, [_POLICY_MOVES]),
    Setting("num_iterations", (2, 1)),
    # So wide that they free a ratio which was clipped, however far from 1 it lies.
    Setting("epsilon", (0.9,), _OFF_POLICY, [_CLIPS]),
    Setting("epsilon_high", (10.0,), _OFF_POLICY, [_CLIPS]),
    Setting("delta", (1.03, 1.05), _OFF_POLICY, [_CLIPS]),
    Setting("off_policy_mask_threshold", (0.01, 0.02), _OFF_POLICY, [_CLIPS]),
    Setting("importance_sampling_level", ("sequence", "token"), _OFF_POLICY, [_CLIPS]),
    *(
        Setting(key, (5.0, 0.5), _OFF_POLICY | {"loss_type": key.partition("_")[0]})
        for key in (
            *("sapo_temperature_neg", "sapo_temperature_pos"),
            *("vespo_k_pos", "vespo_k_neg", "vespo_lambda_pos", "vespo_lambda_neg"),
        )
    ),
    Setting("multi_objective_aggregation", ("normalize_then_sum", "sum_then_normalize")),
    Setting("mask_truncated_completions", (True, False), {}, [_SOME_ARE_CUT]),
    Setting("top_entropy_quantile", (0.5, 1.0)),
    Setting("entropy_coef", (0.1, 0.2)),
    Setting("use_adaptive_entropy", (True,), _RISING | {"use_adaptive_entropy": False}),
    Setting("entropy_coef_delta", (0.3,), _RISING),
    Setting("entropy_coef_max", (0.15, 0.25), _RISING),
    Setting("entropy_target", (0.0,), _RISING),
    Setting("temperature", (0.7, 1.3)),
    Setting("top_p", (0.8, 0.6)),
    Setting("top_k", (5, 3)),
    Setting("min_p", (0.5, 0.3)),
    Setting("repetition_penalty", (2.0, 1.0)),
    Setting("max_prompt_length", (3, 2)),
    Setting("shuffle_dataset", (False, True)),
)
# On policy, each of these has the gradient of another loss. So may any loss that is new to us.
_SEEN_ON_POLICY = ("grpo", "dr_grpo", "dapo", "bnpo", "luspo")
_UNCOVERED = {
    "*vllm*": "It needs vLLM.",
    "*transformers_[cp]*": "It swaps the sampler for one whose rollouts cannot be held fixed.",
    "*liger*": "It needs a GPU.",
    "cast_lm_head_to_fp32": "It changes only rounding.",
    "router_aux_loss_coef": "It needs a mixture of experts.",
    "max_tool_calling_iterations": "It needs tools.",
    "num_generations_eval": "It bears on evaluation alone.",
    "entropy_coef_min": "It needs an entropy that crosses its target within the run.",
    "*_kwargs": "It passes any settings on to another library.",
}
_NEW = "It is new to this release of converge."
# These bear on no loss, reward or reference model, or a control varies them.
_NO_FEATURES = (
    *("learning_rate", "log*", "*_to_print", "wandb_*", "trust_remote_code", "ds3_*", "bf16"),
    *("remove_unused_columns", "cache_implementation", "disable_dropout", "pad_to_multiple_of"),
    *("gradient_*", "per_device_*", "generation_batch_size"),
)

Layout = Callable[[Recipe], tuple[TrainerSettings, int]]  # a recipe's flags, and its processes


def features_of(
    recipe: Recipe, tree: Path, python: Sequence[str], entrypoint: str, layout: Layout
) -> StackFeatures:
    source = read_source(recipe, tree, python, entrypoint)
    fields = source.fields

    def run_of(varied: Recipe) -> TrlRun:
        return TrlRun(varied, source, *layout(varied))

    plain = run_of(recipe)
    features = dict(_features(plain)) if fields else {}
    named = {key.rpartition(".")[2] for feature in features.values() for key in feature.set}
    uncovered = {
        name: next((why for glob, why in _UNCOVERED.items() if fnmatchcase(name, glob)), _NEW)
        for name in fields
        if name not in named and not any(fnmatchcase(name, glob) for glob in _NO_FEATURES)
    }
    guessed = [name for name, why in uncovered.items() if why == _NEW and fields[name].is_float]
    for name in guessed:  # Most terms of a loss have something to act on in such a run.
        setting = Setting(name, [(plain[name] or 1.0) / 2], _OFF_POLICY | _KL)
        features[name] = _feature(plain, setting)
    # Dropout would draw other masks for another batch, and saving only costs time.
    common: dict[str, Any] = {"save_strategy": "no"}
    if "disable_dropout" in fields:
        common["disable_dropout"] = True
    if not recipe.resources.gpus:  # A CPU repeats without it, and it fills every new tensor.
        common["full_determinism"] = False
    held = {"params.rollouts.fixed": True} if plain.holds_rollouts else {}
    return StackFeatures(
        features,
        lambda varied: controls_of(run_of(varied)),
        lambda varied: known_differences(run_of(varied)),
        within(FLAGS, common) | held,
        uncovered,
        python,
        _PRELOAD,
        guessed=guessed,
        all_controls=all_controls(plain),
    )


def _features(run: TrlRun) -> Iterator[tuple[str, Feature]]:
    group, length = run["num_generations"], run["max_completion_length"] or 2
    weights = run["reward_weights"] or 1.0
    halved = [w / 2 for w in weights] if isinstance(weights, list) else [weights / 2]
    sized = (
        Setting("num_generations", [group // 2 if group > 2 and group % 2 == 0 else group * 2]),
        Setting("max_completion_length", [length // 2 or 2]),
        Setting("reward_weights", [halved], {"scale_rewards": _unscaled(run)}),
        Setting(
            "steps_per_generation",
            [2 * run.batches_per_generation],
            {"generation_batch_size": None, "epsilon": 0.02},
        ),
    )
    named = [(setting.key, setting) for setting in (*_SETTINGS, *sized)]
    for name, setting in (*named, *_choices(run)):
        if setting.key in run:
            yield name, _feature(run, setting)


def _feature(run: TrlRun, setting: Setting) -> Feature:
    needs = {
        key: value
        for key, value in setting.needs.items()
        if key in run or key == "gradient_accumulation_steps"
    }
    return replace(setting, needs=needs).as_feature(FLAGS, run[setting.key])


def _unscaled(run: TrlRun) -> bool | str:
    """It was a boolean before it had three values."""
    scaling = run.source.fields.get("scale_rewards")
    return False if scaling and isinstance(scaling.default, bool) else "none"


def _choices(run: TrlRun) -> Iterator[tuple[str, Setting]]:
    for scaling in ("group", "batch", "none") if _unscaled(run) else (True, False):
        if scaling != run["scale_rewards"]:
            yield f"scale_rewards-{str(scaling).lower()}", Setting("scale_rewards", [scaling])
    for loss in run.source.losses:
        needs = {} if loss in _SEEN_ON_POLICY else _OFF_POLICY
        if {loss, run["loss_type"]} == {"bnpo", "dapo"}:  # They differ across micro-batches.
            needs = {"gradient_accumulation_steps": max(run.accumulation, 2)}
        if loss != run["loss_type"]:
            yield f"loss_type-{loss}", Setting("loss_type", [loss], needs, [LENGTHS_VARY])
