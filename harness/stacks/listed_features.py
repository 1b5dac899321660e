"""The features and controls of verl, NeMo-RL, SkyRL, slime and miles, as read in their source.

Their defaults lie in config files that the harness does not resolve, so each feature states the
value that it is compared with.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from harness.recipe.model import Control, Feature, Recipe
from harness.stacks.features import StackFeatures, declared_fields, resumed, within
from harness.stacks.settings import TrainerSettings

Values = dict[str, Any]
Row = tuple[str, Any, Any, Values]  # a key, its value off and on, and what else it needs
SettingsOf = Callable[[Recipe], TrainerSettings]

_OVERRIDES, _FLAGS = "params.overrides", "params.flags"
_TIGHT, _LESS_TIGHT = 1e-4, 1e-3  # A ratio passes these after one update at a rate of 1e-6.
# These bear on no loss, reward or reference model, or a control varies them.
_NO_VERL_FEATURES = (
    *("strategy", "ppo_*_size*", "ppo_*_len_*", "use_dynamic_bsz", "use_torch_compile", "engine"),
    *("calculate_*", "*_seed", "checkpoint", "optim", "profiler", "policy_loss", "rollout_n"),
    *("model_config", "global_batch_info", "loss_mode-vanilla", "adv_estimator-grpo"),
)


def verl(recipe: Recipe, settings_of: SettingsOf, tree: Path) -> StackFeatures:
    actor, model = "actor_rollout_ref.actor", "actor_rollout_ref.model"
    # verl has no default for it, and a recipe without a KL term has no reason to give one.
    size = "actor_rollout_ref.ref.log_prob_micro_batch_size"
    is_sized = any(settings_of(recipe).get(key) for key in (size, f"{size}_per_gpu"))
    reference: Values = {} if is_sized else {f"{size}_per_gpu": 1}
    kl = {f"{actor}.use_kl_loss": True, f"{actor}.kl_loss_coef": 0.5, **reference}
    clips = {f"{actor}.clip_ratio_{end}": _TIGHT for end in ("low", "high")}
    off_policy = {f"{actor}.ppo_epochs": 2, **clips}
    grpo = {"algorithm.adv_estimator": "grpo"}
    means = ("seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm")
    rows: list[Row] = [
        (f"{actor}.use_kl_loss", False, True, kl),
        *((f"{actor}.kl_loss_type", "low_var_kl", kind, kl) for kind in ("kl", "mse")),
        (
            "algorithm.use_kl_in_reward",
            False,
            True,
            {"algorithm.kl_ctrl.kl_coef": 0.5, **reference},
        ),
        (f"{actor}.entropy_coeff", 0, 0.1, {}),
        (f"{actor}.ppo_epochs", 1, 2, {}),
        *((key, _TIGHT, 0.2, off_policy) for key in clips),
        *((f"{actor}.loss_agg_mode", "token-mean", mode, {}) for mode in means),
        *(
            (f"{actor}.policy_loss.loss_mode", "vanilla", mode, off_policy)
            for mode in ("gspo", "sapo", "gpg", "geo_mean", "cispo")
        ),
        *(
            ("algorithm.adv_estimator", "grpo", name, {})
            for name in ("rloo", "opo", "grpo_passk", "reinforce_plus_plus")
        ),
        ("algorithm.norm_adv_by_std_in_grpo", True, False, grpo),
        ("actor_rollout_ref.rollout.temperature", 1.0, 0.7, {}),
    ]

    def controls(recipe: Recipe) -> dict[str, Control]:
        settings = settings_of(recipe)
        found = _flips(
            settings,
            checkpointed=(f"{model}.enable_gradient_checkpointing", True),
            dynamic_batches=(f"{actor}.use_dynamic_bsz", False),
            **({"packed": (f"{model}.use_remove_padding", True)} if recipe.resources.gpus else {}),
        )
        if not settings.get(f"{actor}.use_dynamic_bsz"):
            found |= _halved(settings, _OVERRIDES, f"{actor}.ppo_micro_batch_size_per_gpu")
        return found | {"resumed": resumed(recipe, within(_OVERRIDES, {"trainer.save_freq": 1}))}

    listed = _listed(_OVERRIDES, rows, controls)
    uncovered = {
        name: "No feature varies it. Add one under `features`."
        for name in _settings_of_verl(tree / "verl")
        if name not in listed.features and not any(fnmatchcase(name, g) for g in _NO_VERL_FEATURES)
    }
    return replace(listed, uncovered=uncovered, untried=False)


def _settings_of_verl(package: Path) -> list[str]:
    """The fields of its config classes, and the losses and estimators that it registers."""

    def read(*names: str) -> str:
        paths = (package / f"{name}.py" for name in names)
        return "\n".join(path.read_text("utf-8") for path in paths if path.is_file())

    configs = read("workers/config/actor", "trainer/config/algorithm")
    algorithms = read("trainer/ppo/core_algos")
    losses = re.findall(r'@register_policy_loss\("(\w+)"', algorithms)
    estimators = re.findall(r"@register_adv_est\(\s*AdvantageEstimator\.(\w+)", algorithms)
    return [
        *declared_fields(configs, "ActorConfig", "PolicyLossConfig", "AlgoConfig"),
        *(f"loss_mode-{name}" for name in losses),
        *(f"adv_estimator-{name.lower()}" for name in estimators),
    ]


def nemo_rl(settings_of: SettingsOf) -> StackFeatures:
    kl = {"loss_fn.reference_policy_kl_penalty": 0.5}
    rows: list[Row] = [
        ("loss_fn.reference_policy_kl_penalty", 0.0, 0.5, {}),
        *(("loss_fn.reference_policy_kl_type", "k3", kind, kl) for kind in ("k1", "k2")),
        ("loss_fn.use_on_policy_kl_approximation", False, True, kl),
        ("loss_fn.use_importance_sampling_correction", False, True, {}),
        ("loss_fn.token_level_loss", True, False, {}),
        ("grpo.normalize_rewards", True, False, {}),
        ("grpo.use_leave_one_out_baseline", True, False, {}),
        ("grpo.advantage_clip_high", None, 0.1, {}),
        ("policy.generation.temperature", 1.0, 0.7, {}),
    ]

    def controls(recipe: Recipe) -> dict[str, Control]:
        saving = {"checkpointing.enabled": True, "checkpointing.save_period": 1}
        halved = _halved(settings_of(recipe), _OVERRIDES, "policy.train_micro_batch_size")
        return halved | {"resumed": resumed(recipe, within(_OVERRIDES, saving))}

    return _listed(_OVERRIDES, rows, controls)


def skyrl(settings_of: SettingsOf) -> StackFeatures:
    loss = "trainer.algorithm"
    kl = {f"{loss}.use_kl_loss": True, f"{loss}.kl_loss_coef": 0.5}
    clips = {f"{loss}.eps_clip_{end}": _TIGHT for end in ("low", "high")}
    off_policy = {"trainer.update_epochs_per_batch": 2, f"{loss}.policy_loss_type": "regular"}
    rows: list[Row] = [
        (f"{loss}.use_kl_loss", False, True, kl),
        (f"{loss}.kl_estimator_type", "k3", "k2", kl),
        (f"{loss}.use_entropy_loss", False, True, {}),
        (f"{loss}.advantage_batch_normalize", False, True, {}),
        (f"{loss}.grpo_norm_by_std", True, False, {f"{loss}.advantage_estimator": "grpo"}),
        (f"{loss}.loss_reduction", "token_mean", "sequence_mean", {}),
        ("trainer.update_epochs_per_batch", 1, 2, {}),
        *((key, _TIGHT, _LESS_TIGHT, off_policy | clips) for key in clips),
        ("generator.sampling_params.temperature", 1.0, 0.7, {}),
    ]

    def controls(recipe: Recipe) -> dict[str, Control]:
        settings = settings_of(recipe)
        found = _flips(
            settings,
            checkpointed=("trainer.gradient_checkpointing", True),
            packed=("trainer.remove_microbatch_padding", True),
        )
        found |= _halved(settings, _OVERRIDES, "trainer.micro_train_batch_size_per_gpu")
        return found | {"resumed": resumed(recipe, {f"{_OVERRIDES}.trainer.ckpt_interval": 1})}

    return _listed(_OVERRIDES, rows, controls)


def slime(settings_of: SettingsOf) -> StackFeatures:
    """miles has the same flags."""
    kl = {"use-kl-loss": True, "kl-loss-coef": 0.5}
    rows: list[Row] = [
        ("kl-loss-coef", 0.0, 0.5, kl),
        ("kl-loss-type", "low_var_kl", "k2", kl),
        ("use-unbiased-kl", False, True, kl),
        ("entropy-coef", 0.0, 0.1, {}),
        ("calculate-per-token-loss", False, True, {}),
        ("normalize-advantages", False, True, {}),
        ("disable-grpo-std-normalization", False, True, {"advantage-estimator": "grpo"}),
        ("use-tis", False, True, {"use-rollout-logprobs": False}),
        ("use-rollout-logprobs", False, True, {"use-tis": False}),
        ("rollout-temperature", 1.0, 0.7, {}),
    ]

    def controls(recipe: Recipe) -> dict[str, Control]:
        settings = settings_of(recipe)
        size = (
            "max-tokens-per-gpu" if settings.get("use-dynamic-batch-size") else "micro-batch-size"
        )
        halved = _halved(settings, _FLAGS, size)
        return halved | {"resumed": resumed(recipe, {f"{_FLAGS}.save-interval": 1})}

    return _listed(_FLAGS, rows, controls)


def _listed(
    block: str, rows: list[Row], controls: Callable[[Recipe], Mapping[str, Control]]
) -> StackFeatures:
    features = {}
    for key, off, on, needs in rows:
        name = key.rpartition(".")[2] + (f"-{on}" if isinstance(on, str) else "")
        before = within(block, needs | {key: off})
        features[name] = Feature(set=within(block, {key: on}), needs=before)
    why = (
        "It needs a micro-batch of an even size, which the recipe states. Set one under verify.set."
    )
    return StackFeatures(features, controls, untried=True, all_controls={"accumulated": why})


def _flips(settings: TrainerSettings, **switches: tuple[str, bool]) -> dict[str, Control]:
    """Each switch is a key and its default."""
    return {
        name: Control(set=within(_OVERRIDES, {key: not settings.get(key, default)}))
        for name, (key, default) in switches.items()
    }


def _halved(settings: TrainerSettings, block: str, key: str) -> dict[str, Control]:
    """Smaller micro-batches, if the recipe states their size."""
    size = settings.get(key)
    if not isinstance(size, int) or size % 2:
        return {}
    return {"accumulated": Control(set=within(block, {key: size // 2}))}
