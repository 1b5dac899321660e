"""TRL's features and controls, for the `GRPOConfig` of the very TRL that is to be verified.

The class is read from its source, so a commit gets only the settings that it has, a new loss type
becomes a feature by itself, and any other new setting is reported as uncovered.
"""

import ast
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from harness.recipe.model import Control, Evidence, Feature, KnownDifference, Recipe
from harness.stacks.features import Setting, StackFeatures, resumed, within
from harness.stacks.settings import TrainerSettings

_FLAGS = "params.flags"
_CONFIG = "trainer/grpo_config.py"
_PRELOAD = (
    *("torch._dynamo", "torch.distributed.launcher", "torch.utils.tensorboard", "datasets"),
    *("transformers.trainer", "transformers.pipelines", "transformers.modeling_layers"),
    *("transformers.generation.utils", "transformers.hf_argparser", "rich.console"),
    *("trl.trainer.grpo_trainer", "trl.scripts.utils"),
    *("wandb", "mlflow", "peft"),  # A TRL in the tree imports those that are installed.
)

_LENGTHS_VARY = Evidence(
    check='max(data["train/completions/max_length"]) > min(data["train/completions/min_length"])',
    lacks="Every completion has the same length, so a wrong mean or mask would not show. "
    "Raise max_completion_length under verify.set.",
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
    "max_prompt_length": "It needs prompts of a known length.",
    "entropy_coef_min": "It needs an entropy that crosses its target within the run.",
    "*_kwargs": "It passes any settings on to another library.",
}
# These bear on no loss, reward or reference model, or a control varies them.
_NO_FEATURES = (
    *("learning_rate", "log*", "*_to_print", "wandb_*", "trust_remote_code", "ds3_*", "bf16"),
    *("remove_unused_columns", "cache_implementation", "disable_dropout", "pad_to_multiple_of"),
    *("gradient_*", "per_device_*", "generation_batch_size"),
)

Layout = Callable[[Recipe], tuple[TrainerSettings, int]]  # a recipe's flags, and its processes


@dataclass(frozen=True)
class ConfigField:
    default: Any
    help: str


def can_hold_rollouts(settings: TrainerSettings) -> bool:
    others = ("use_vllm", "use_transformers_paged", "use_transformers_continuous_batching")
    return not any(map(settings.get, others))


def features_of(
    recipe: Recipe, tree: Path, python: Sequence[str], entrypoint: str, layout: Layout
) -> StackFeatures:
    source = _config_source(recipe, tree, python) if _trains_by_grpo(entrypoint, tree) else None
    fields = config_fields(source.read_text("utf-8")) if source else {}

    def run_of(varied: Recipe) -> _Run:
        return _Run(varied, fields, *layout(varied))

    plain = run_of(recipe)
    features = dict(plain.features()) if fields else {}
    named = {key.rpartition(".")[2] for feature in features.values() for key in feature.set}
    uncovered = {
        name: next(
            (why for glob, why in _UNCOVERED.items() if fnmatchcase(name, glob)),
            "It is new to this release of converge.",
        )
        for name in fields
        if name not in named and not any(fnmatchcase(name, glob) for glob in _NO_FEATURES)
    }
    # Dropout would draw other masks for another batch, and saving only costs time.
    common: dict[str, Any] = {"save_strategy": "no"}
    if "disable_dropout" in fields:
        common["disable_dropout"] = True
    if not recipe.resources.gpus:  # A CPU repeats without it, and it fills every new tensor.
        common["full_determinism"] = False
    held = {"params.rollouts.fixed": True} if plain.holds_rollouts else {}
    return StackFeatures(
        features,
        lambda varied: dict(run_of(varied).controls()),
        lambda varied: list(run_of(varied).known_differences()),
        within(_FLAGS, common) | held,
        uncovered,
        python,
        _PRELOAD,
    )


def config_fields(source: str) -> dict[str, ConfigField]:
    """The fields that `GRPOConfig` itself declares."""
    fields = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ClassDef) and node.name == "GRPOConfig":
            for line in node.body:
                if isinstance(line, ast.AnnAssign) and isinstance(line.value, ast.Call):
                    given: dict[str | None, Any] = {}
                    for keyword in line.value.keywords:
                        with suppress(ValueError):
                            given[keyword.arg] = ast.literal_eval(keyword.value)
                    text = given.get("metadata", {}).get("help", "")
                    fields[ast.unparse(line.target)] = ConfigField(given.get("default"), text)
    return fields


@dataclass(frozen=True)
class _Run:
    """A recipe, with TRL's defaults for the flags that it leaves out."""

    recipe: Recipe
    fields: dict[str, ConfigField]
    settings: TrainerSettings
    processes: int

    def __getitem__(self, flag: str) -> Any:
        given = self.settings.get(flag)
        return self.fields[flag].default if given is None and flag in self.fields else given

    @property
    def holds_rollouts(self) -> bool:
        return bool(self.fields) and can_hold_rollouts(self.settings)

    @property
    def batch(self) -> int:
        return self.settings.count("per_device_train_batch_size", 8)

    @property
    def accumulation(self) -> int:
        return self.settings.count("gradient_accumulation_steps", 1)

    @property
    def batches_per_generation(self) -> int:
        if samples := self["generation_batch_size"]:
            return int(samples) // (self.batch * self.processes)
        return int(self["steps_per_generation"] or self.accumulation)

    def features(self) -> Iterator[tuple[str, Feature]]:
        group, length = self["num_generations"], self["max_completion_length"] or 2
        weights = self["reward_weights"] or 1.0
        halved = [w / 2 for w in weights] if isinstance(weights, list) else [weights / 2]
        sized = (
            Setting("num_generations", [group // 2 if group > 2 and group % 2 == 0 else group * 2]),
            Setting("max_completion_length", [length // 2 or 2]),
            Setting("reward_weights", [halved], {"scale_rewards": self._unscaled}),
            Setting(
                "steps_per_generation",
                [2 * self.batches_per_generation],
                {"generation_batch_size": None, "epsilon": 0.02},
            ),
        )
        named = [(setting.key, setting) for setting in (*_SETTINGS, *sized)]
        for name, setting in (*named, *self._choices()):
            if setting.key in self.fields:
                needs = {key: value for key, value in setting.needs.items() if self._has(key)}
                yield name, replace(setting, needs=needs).as_feature(_FLAGS, self[setting.key])

    def _has(self, flag: str) -> bool:
        return flag in self.fields or flag == "gradient_accumulation_steps"

    @property
    def _unscaled(self) -> bool | str:
        """It was a boolean before it had three values."""
        scaling = self.fields.get("scale_rewards")
        return False if scaling and isinstance(scaling.default, bool) else "none"

    def _choices(self) -> Iterator[tuple[str, Setting]]:
        for scaling in ("group", "batch", "none") if self._unscaled else (True, False):
            if scaling != self["scale_rewards"]:
                yield f"scale_rewards-{str(scaling).lower()}", Setting("scale_rewards", [scaling])
        text = self.fields["loss_type"].help if "loss_type" in self.fields else ""
        for loss in dict.fromkeys(re.findall(r"""(?<![=\w])['"](\w+)['"]""", text)):
            needs = {} if loss in _SEEN_ON_POLICY else _OFF_POLICY
            if {loss, self["loss_type"]} == {"bnpo", "dapo"}:  # They differ across micro-batches.
                needs = {"gradient_accumulation_steps": max(self.accumulation, 2)}
            if loss != self["loss_type"]:
                yield f"loss_type-{loss}", Setting("loss_type", [loss], needs, [_LENGTHS_VARY])

    def controls(self) -> Iterator[tuple[str, Control]]:
        def control(flags: dict[str, Any], **params: Any) -> Control:
            overrides = within(_FLAGS, flags) | within("params", params)
            return Control(set=overrides, evidence=[_LENGTHS_VARY] if self.fields else [])

        name = "activation_checkpointing"
        name = name if name in self.settings.given else "gradient_checkpointing"
        yield "checkpointed", Control(set=within(_FLAGS, {name: self[name] is False}))
        yield "resumed", resumed(self.recipe, within(_FLAGS, {"save_strategy": "steps"}))
        if self.fields and not self.holds_rollouts:
            return  # Another batch would draw other samples.
        parts = next((count for count in (4, 2) if self.batch % count == 0), 0)
        split = {
            "per_device_train_batch_size": self.batch // max(parts, 1),
            "gradient_accumulation_steps": self.accumulation * parts,
        }
        if parts:
            given = {"steps_per_generation": (self["steps_per_generation"] or 0) * parts or None}
            yield "accumulated", control(split | given)
        # Where a generation serves several steps, each rank shuffles its own share among them.
        is_one_step = self.batches_per_generation == self.accumulation
        if is_one_step and parts and self.recipe.resources.gpus == 0:
            halved = {"per_device_train_batch_size": self.batch // 2}
            yield "two_ranks", control(halved, processes=2 * self.processes)
        elif is_one_step and self.processes % 2 == 0:
            doubled = {"gradient_accumulation_steps": 2 * self.accumulation}
            doubled |= {"steps_per_generation": 2 * self.accumulation} if self.fields else {}
            flags = doubled | {"generation_batch_size": None}
            yield "half_the_ranks", control(flags, processes=self.processes // 2)
        if not self.fields:
            return
        half = self.batch * self.accumulation * self.processes // 2
        can_halve = parts and half % self["num_generations"] == 0 and is_one_step
        if can_halve and "steps_per_generation" in self.fields and self["num_iterations"] == 1:
            twice = {"steps_per_generation": self.accumulation * parts // 2}
            yield "generated_in_halves", control(split | twice | {"generation_batch_size": None})
        if "pad_to_multiple_of" in self.fields:
            multiple = 7 if self["pad_to_multiple_of"] != 7 else 11  # few lengths fit it already
            yield "padded", Control(set=within(_FLAGS, {"pad_to_multiple_of": multiple}))
        yield "sampler_logprobs", Control(set={"params.rollouts.sampler_logprobs": True})

    def known_differences(self) -> Iterator[KnownDifference]:
        """Each is stated in the documentation of `GRPOConfig`, or in a comment on the loss."""
        splits = ("accumulated", "generated_in_halves", "two_ranks", "half_the_ranks")
        halves, sampler = ("generated_in_halves",), ("sampler_logprobs",)
        cuts_sampling = (self["top_p"] or 1) < 1 or self["top_k"] or self["min_p"]
        scales_by_batch = (
            self["scale_rewards"] == "batch"
            or self["multi_objective_aggregation"] == "normalize_then_sum"
        )
        known = (
            (
                self["loss_type"] in ("dapo", "cispo", "vespo") and not scales_by_batch,
                halves,
                0.6 if self["mask_truncated_completions"] else 0.25,  # Few tokens may be left.
                "This loss divides by the number of tokens in each generation batch.",
            ),
            (
                self["loss_type"] == "bnpo",
                splits,
                1.0,  # TRL sorts a step's samples by length, so its micro-batches are far apart.
                "The bnpo loss divides by the number of tokens in each micro-batch.",
            ),
            (
                self["entropy_coef"] or self["use_adaptive_entropy"],
                splits,
                0.25,
                "The entropy bonus is a mean over each micro-batch.",
            ),
            (
                (self["top_entropy_quantile"] or 1) < 1,
                splits[:2],
                1.0,
                "The entropy quantile is taken over each micro-batch.",
            ),
            (
                scales_by_batch,
                halves,
                0.6,
                "Advantages are scaled by the spread in each generation batch.",
            ),
            (
                cuts_sampling or (self["repetition_penalty"] or 1) != 1,
                sampler,
                1.5,
                "The learner scores tokens without the sampler's top-k, top-p, min-p and penalty.",
            ),
        )
        for applies, controls, size, reason in known:
            for name in controls if applies else ():
                yield KnownDifference(control=name, reason=reason, up_to=size)


def _trains_by_grpo(entrypoint: str, tree: Path) -> bool:
    for path in (entrypoint, entrypoint.replace(".", "/") + ".py"):
        with suppress(OSError):
            return b"grpo" in (tree / path).read_bytes().lower()
    return "grpo" in entrypoint.lower()


def _config_source(recipe: Recipe, tree: Path, python: Sequence[str]) -> Path | None:
    """A TRL in the tree comes before an installed one, as it does in a run."""
    entries = filter(None, recipe.env.get("PYTHONPATH", "").split(os.pathsep))
    for folder in (tree, tree / "src", *(tree / entry for entry in entries)):
        if (path := folder / "trl" / _CONFIG).is_file():
            return path
    return _installed_config(tuple(python), tree)


@cache
def _installed_config(python: tuple[str, ...], cwd: Path) -> Path | None:
    code = "import importlib.util as u; print(u.find_spec('trl').submodule_search_locations[0])"
    with suppress(OSError, subprocess.SubprocessError):
        found = subprocess.run(
            [*python, "-c", code], cwd=cwd, capture_output=True, text=True, check=True, timeout=120
        )
        path = Path(found.stdout.strip(), _CONFIG)
        return path if path.is_file() else None
    return None
