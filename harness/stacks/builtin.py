"""The reference trainer. It runs as its own process, from a config file to a metrics file."""

import json
import sys
from operator import attrgetter
from pathlib import Path

from pydantic import ValidationError

from harness.errors import BadValue, first_fault
from harness.recipe.model import Control, Evidence, Recipe
from harness.stacks.base import Invocation, Overrides, Switches, required_max_steps
from harness.stacks.features import Setting, StackFeatures, resumed
from harness.trainer.config import TrainerConfig
from harness.trainer.requirements import missing_requirement

CONFIG_FILE = "trainer.json"
_PRELOAD = (
    *("torch._dynamo", "torch.distributed.fsdp", "transformers.modeling_utils"),
    *("transformers.generation.utils", "transformers.modeling_layers", "PIL.Image"),
    *("transformers.models.auto.modeling_auto", "transformers.processing_utils"),
)
_CLIPS = Evidence(
    check='max(data["train/clipped_share"]) > 0',
    lacks="No ratio is ever clipped. Raise params.lr under verify.set.",
)
_SOME_ARE_CUT = Evidence(
    check='max(data["rollout/truncated_share"]) > 0',
    lacks="No response reaches rollout.max_tokens. Lower it under verify.set.",
)
_LENGTHS_VARY = Evidence(
    check='max(data["rollout/response_length_max"]) > min(data["rollout/response_length"])',
    lacks="Every response has the same length. Raise rollout.max_tokens under verify.set.",
)
# A second minibatch is off policy, and clips at these bounds even after one small update.
_OFF_POLICY = {"train.minibatches": 2, "loss.clip_low": 0.005, "loss.clip_high": 0.005}


class BuiltinStack:
    takes_any_param = True

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        text = _config_text(recipe, seed, run_dir)
        config = _validated(text)
        return Invocation(
            [sys.executable, "-m", "harness.trainer", str(run_dir / CONFIG_FILE)],
            "metrics.jsonl",
            files={CONFIG_FILE: text},
            final_steps={"": config.last_step} if config.last_step < config.max_steps else {},
            checkpoints=("checkpoint.pt*",),
        )

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        return missing_requirement(TrainerConfig.model_validate_json(invocation.files[CONFIG_FILE]))

    def switches(self, recipe: Recipe) -> Switches:
        return Switches(
            repeatable=_repeatable(_validated(_config_text(recipe, 0, Path()))),
            advice=(
                "The SGLang sampler takes no seed, so its rollouts have to be replayed. A custom "
                "part must derive its randomness from config.seed and the step."
            ),
            stop_after=lambda steps: {"params.stop_after": steps},
            record=lambda folder: {"params.rollout.record": str(folder)},
            replay=lambda folder: {"params.rollout.replay": str(folder)},
        )

    def features(self, recipe: Recipe, tree: Path) -> StackFeatures:
        config = _validated(_config_text(recipe, 0, Path()))
        features = {
            setting.key.rpartition(".")[2]: setting.as_feature(
                "params", attrgetter(setting.key)(config)
            )
            for setting in _settings(config)
        }
        on_policy = "It needs rollout.max_staleness: 0"
        needs = {"resumed": f"{on_policy}.", "sampler_logprobs": f"{on_policy}, and a CPU."}
        if config.train.ranks == 1:
            needs["two_ranks"] = "It needs a second GPU for the learner."
        return StackFeatures(
            features, _controls, python=[sys.executable], preload=_PRELOAD, all_controls=needs
        )


def _settings(config: TrainerConfig) -> list[Setting]:
    overlong = {
        "rollout.overlong_buffer": config.rollout.max_tokens,
        "rollout.overlong_factor": 1.0,
    }
    settings = [
        Setting("loss.kl_coef", (0.5, 0.1)),
        Setting("loss.clip_low", (0.9,), _OFF_POLICY, [_CLIPS]),
        Setting("loss.clip_high", (10.0,), _OFF_POLICY, [_CLIPS]),
        Setting("loss.average", ("sample", "token"), evidence=[_LENGTHS_VARY]),
        Setting("parts.advantage", ("centred", "standardised")),
        # A large group is hardly ever all right or all wrong, which leaves nothing to filter.
        Setting("parts.filter", ("keep_all", "mixed"), {"rollout.group_size": 2}),
        Setting("rollout.temperature", (0.7, 1.3)),
        Setting("rollout.drop_truncated", (True, False), evidence=[_SOME_ARE_CUT]),
        Setting("rollout.overlong_factor", (0.25,), overlong, [_LENGTHS_VARY]),
        Setting("train.minibatches", (3, 2)),
        Setting("train.lr_warmup_steps", (3, 0)),
        Setting("train.max_grad_norm", (1e-3, 1e3)),
    ]
    if config.rollout.max_staleness:
        settings.append(Setting("loss.max_importance_weight", (1.01, 2.0)))
    return settings


def _controls(recipe: Recipe) -> dict[str, Control]:
    config = _validated(_config_text(recipe, 0, Path()))
    accumulated = {"params.train.accumulation_steps": 4 * config.train.accumulation_steps}
    controls = {"accumulated": Control(set=accumulated)}
    if config.train.ranks > 1:
        controls["one_rank"] = Control(set={"params.train.ranks": 1})
    elif config.gpus == 0 or config.gpus >= 2 + config.rollout.actors * config.sampler_gpus:
        controls["two_ranks"] = Control(set={"params.train.ranks": 2})
    # A resume drops the samples that were made ahead, and stale samples have a weight by design.
    if not config.rollout.max_staleness:
        controls["resumed"] = resumed(recipe, {"params.checkpoint.every": 1})
        # Where the sampler agrees with the learner, every importance weight is 1, whatever its cap.
        cap = 1.0 if config.loss.max_importance_weight > 1 else 2.0
        if not config.gpus:  # In bfloat16 they differ, and that is what the weight is for.
            controls["sampler_logprobs"] = Control(set={"params.loss.max_importance_weight": cap})
    return controls


def _config_text(recipe: Recipe, seed: int, run_dir: Path) -> str:
    if recipe.command:
        raise BadValue(("command",), "The builtin stack has its own. Use stack: command.")
    if recipe.resources.nodes > 1:
        raise BadValue(("resources", "nodes"), "The builtin stack trains on one node.")
    from_run = {
        "seed": seed,
        "max_steps": required_max_steps(recipe),
        "run_dir": str(run_dir),
        "gpus": recipe.resources.gpus,
    }
    for key in from_run.keys() & recipe.params.keys():
        reason = "The harness sets this. Use --seed, max_steps or resources.gpus."
        raise BadValue(("params", key), reason)
    return json.dumps(recipe.params | from_run, indent=2)


def _validated(text: str) -> TrainerConfig:
    try:
        return TrainerConfig.model_validate_json(text)
    except ValidationError as error:
        raise first_fault(TrainerConfig, error.errors(), under=("params",)) from None


def _repeatable(config: TrainerConfig) -> Overrides:
    """Only what this config needs, so that a comparison runs the recipe as it is where it can."""
    overrides: Overrides = {}
    if config.gpus or config.threads > 1:
        overrides["params.deterministic"] = True
    for name, policy in config.by_policy().items():
        if policy.rollout.actors and not policy.rollout.fixed_lag:
            holder = f"params.policies.{name}" if name else "params"
            overrides[f"{holder}.rollout.fixed_lag"] = True
    return overrides
