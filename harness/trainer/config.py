"""Everything that a recipe's `params` can say. Imports no torch, so it can be checked early."""

import argparse
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from check_metrics.errors import did_you_mean
from harness.trainer.errors import ConfigError

TOY_MODELS = ("toy-qwen2", "toy-qwen2.5-vl", "toy-glm4-moe")
TOY_HEADS = 4

# Short names for the parts that ship with the trainer, as paths under `harness.trainer`.
BUNDLED_PARTS = {
    "task": {
        "clevr": "tasks.clevr.Clevr",
        "clevr_cogent": "tasks.clevr_cogent.ClevrCogent",
        "word_problems": "tasks.word_problems.WordProblems",
        "gsm8k": "tasks.gsm8k.Gsm8k",
    },
    "reward": {
        "last_word": "tasks.verifiers.last_word",
        "final_number": "tasks.verifiers.final_number",
        "tagged_answer": "tasks.verifiers.tagged_answer",
    },
    "shaping": {"overlong": "rollout.rewards.penalise_overlong"},
    "filter": {"keep_all": "rollout.rewards.keep_all", "mixed": "rollout.rewards.is_mixed"},
    "rollout": {"fill_batch": "rollout.engine.fill_batch"},
    "gatherer": {"gather": "rollout.gatherer.gather"},
    "sampler": {
        "local": "rollout.local_sampler.LocalSampler",
        "sglang": "rollout.sglang_sampler.SglangSampler",
    },
    "weight_sync": {"push": "rollout.engine.push_weights"},
    "advantage": {
        "centred": "learning.advantages.centred",
        "standardised": "learning.advantages.standardised",
    },
    "loss": {"clipped": "learning.loss.clipped_loss"},
    "schedule": {"constant": "learning.learner.constant_after_warmup"},
    "learner": {"adamw": "learning.learner.AdamWLearner"},
}

_SERVER_DTYPES = {"half": "float16", "float": "float32"} | {
    name: name for name in ("float16", "bfloat16", "float32")
}
_RUN_WIDE_KEYS = {
    *("max_steps", "stop_after", "run_dir", "gpus", "threads", "deterministic"),
    *("policies", "checkpoint", "logging"),
}


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class PartsConfig(Section):
    """Each is a bundled name or a dotted path. `protocols` has their signatures."""

    task: str
    reward: str = "last_word"
    shaping: str = "overlong"
    filter: str = "keep_all"
    rollout: str = "fill_batch"
    gatherer: str = "gather"
    sampler: str = "local"
    weight_sync: str = "push"
    advantage: str = "standardised"
    loss: str = "clipped"
    schedule: str = "constant"
    learner: str = "adamw"

    @field_validator("*")
    @classmethod
    def _is_bundled_or_dotted(cls, name: str, info: ValidationInfo) -> str:
        bundled = BUNDLED_PARTS[str(info.field_name)]
        if name not in bundled and not re.fullmatch(r"\w+(\.\w+)+", name):
            raise ValueError(
                f"{name!r} is neither a bundled {info.field_name} ({', '.join(bundled)}) nor a "
                f"dotted path such as my_module.my_part.{did_you_mean(name, bundled)}"
            )
        return name


class ModelConfig(Section):
    name: str = Field(min_length=1)
    """`toy-qwen2`, `toy-qwen2.5-vl`, `toy-glm4-moe`, a hub id or a folder."""
    warm_start_steps: NonNegativeInt = 0
    """Supervised steps on the task's solutions, before training."""
    warm_start_smoothing: float = Field(0.1, ge=0, lt=1)
    """Their label smoothing. More gives a lower first reward."""
    warm_start_unfinished: float = Field(0.0, ge=0, lt=1)
    """The share of those solutions that is left unfinished."""
    processor: dict[str, Any] = {}
    """Options of a pretrained model's image processor."""

    @field_validator("name")
    @classmethod
    def _toy_exists(cls, name: str) -> str:
        if re.fullmatch(r"toy-[^/]*", name) and name not in TOY_MODELS:
            raise ValueError(f"there is no {name!r}; the toys are {', '.join(TOY_MODELS)}")
        return name


class DataConfig(Section):
    path: Path | None = None
    """A local folder with the task's data, in place of the hub."""
    image_size: int = Field(16, ge=16)
    """The side of a generated picture, in pixels."""
    max_problems: PositiveInt | None = None
    """Train on only so many problems."""


class RolloutConfig(Section):
    prompts: PositiveInt = 16
    """Groups in a batch."""
    group_size: PositiveInt = 8
    """Samples in a group."""
    max_tokens: PositiveInt = 256
    """The longest response."""
    temperature: PositiveFloat = 1.0
    """For the sampler and the learner alike."""
    prompts_per_round: PositiveInt | None = None
    """Groups sampled at once. By default, `prompts`."""
    max_rounds: PositiveInt = 4
    """The most rounds of sampling in a step."""
    reward_key: str | None = None
    """Picks the reward from a dict."""
    overlong_buffer: NonNegativeInt = 0
    """So many last tokens of the longest response are penalised."""
    overlong_factor: NonNegativeFloat = 1.0
    """The penalty at the longest response."""
    drop_truncated: bool = False
    """Leave responses that reach `max_tokens` out of the batch."""
    actors: NonNegativeInt = 0
    """Ray actors that sample coming steps."""
    max_staleness: NonNegativeInt = 0
    """The most steps by which a sample's weights may lag."""
    fixed_lag: bool = False
    """Always lag by exactly that, so that the machine's load changes nothing."""
    record: Path | None = None
    """Save the rollouts in this folder."""
    replay: Path | None = None
    """Train on the rollouts in this folder."""

    @property
    def uses_actors(self) -> bool:
        return self.actors > 0 and self.replay is None

    @property
    def round_size(self) -> int:
        return self.prompts_per_round or self.prompts

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.overlong_buffer > self.max_tokens:
            raise ValueError("overlong_buffer is the end of max_tokens, so it cannot be larger")
        if self.round_size * self.max_rounds < self.prompts:
            raise ValueError("max_rounds of prompts_per_round cannot fill `prompts`; raise one")
        if self.record and self.replay:
            raise ValueError("set record or replay, not both")
        if self.max_staleness and not self.actors:
            raise ValueError("max_staleness needs actors of 1 or more; with 0 nothing runs ahead")
        if self.actors > self.max_staleness + 1:
            raise ValueError(
                f"each actor works on a step of its own, so {self.actors} actors need "
                f"max_staleness of at least {self.actors - 1}"
            )
        return self


class LossConfig(Section):
    clip_low: float = Field(0.2, gt=0, le=1)
    """The ratio is clipped below at 1 minus this."""
    clip_high: PositiveFloat = 0.2
    """The ratio is clipped above at 1 plus this."""
    max_importance_weight: float = Field(2.0, ge=1)
    """The cap on the importance weight."""
    kl_coef: NonNegativeFloat = 0.0
    """The weight of the KL term, against the first weights."""
    average: Literal["token", "sample"] = "token"
    """`token` weighs all tokens the same, and `sample` all responses."""


class TrainConfig(Section):
    lr_warmup_steps: NonNegativeInt = 0
    """The length of a linear warm-up."""
    max_grad_norm: PositiveFloat = 1.0
    """Gradients are clipped to this norm."""
    minibatches: PositiveInt = 1
    """Updates in a step."""
    accumulation_steps: PositiveInt = 1
    """Micro-batches in a minibatch, on each rank. More of them save memory."""
    ranks: PositiveInt = 1
    """FSDP2 ranks."""


class EvalConfig(Section):
    every: NonNegativeInt = 0
    """Steps between greedy evaluations. 0 is never."""
    problems: PositiveInt = 128
    """Held-out problems in an evaluation."""


class CheckpointConfig(Section):
    every: NonNegativeInt = 0
    """Steps between checkpoints. 0 is never."""
    resume_from: Path | None = None
    """A run folder or a checkpoint, used if the run's own folder has none."""


class ServerLayout(NamedTuple):
    """What the trainer has to know of an SGLang server's arguments."""

    head_shards: int  # the tensor-parallel size of attention
    replicas: int
    gpus: int
    dtype: str | None


class SglangConfig(Section):
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """A server that is running. Without it, each sampler starts its own."""
    python: str | None = None
    """The interpreter that runs the server. By default, `SGLANG_PYTHON`."""
    args: tuple[str, ...] = ()
    """More arguments for the server."""
    timeout: PositiveFloat = 600.0
    """Seconds to wait for start-up, and for each request."""

    @property
    def layout(self) -> ServerLayout:
        return _server_layout(self.args)

    @field_validator("args")
    @classmethod
    def _has_a_layout(cls, args: tuple[str, ...]) -> tuple[str, ...]:
        _server_layout(args)
        return args


class LoggingConfig(Section):
    tensorboard: bool = False
    """Also write TensorBoard events."""
    wandb_project: str | None = None
    """Also log to this W&B project."""


class TrainerConfig(Section):
    seed: int = Field(ge=0)
    max_steps: PositiveInt
    run_dir: Path
    gpus: NonNegativeInt = 0
    threads: PositiveInt = 1
    """Torch threads in each process."""
    stop_after: PositiveInt | None = None
    """End after this step, and keep the schedules of `max_steps`."""
    deterministic: bool = False
    """Use torch's deterministic kernels."""

    lr: NonNegativeFloat
    """The learning rate."""
    model: ModelConfig
    parts: PartsConfig
    data: DataConfig = DataConfig()
    rollout: RolloutConfig = RolloutConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    sglang: SglangConfig = SglangConfig()
    logging: LoggingConfig = LoggingConfig()
    policies: dict[Annotated[str, Field(pattern=r"^\w[\w-]*$")], dict[str, Any]] = {}
    """Named overrides, each for one policy. They train side by side."""

    @property
    def last_step(self) -> int:
        """Where this run ends. Schedules are laid out over `max_steps` all the same."""
        return min(self.stop_after or self.max_steps, self.max_steps)

    @property
    def learns_on_ray(self) -> bool:
        # Ray hands out the GPUs, so it must know of the learner's when actors take the others.
        return self.train.ranks > 1 or bool(self.gpus and self.rollout.actors)

    @property
    def starts_sglang(self) -> bool:
        return self.parts.sampler == "sglang" and not (self.sglang.url or self.rollout.replay)

    @property
    def sampler_gpus(self) -> int:
        """How many GPUs one sampler needs."""
        if not self.gpus:
            return 0
        return self.sglang.layout.gpus if self.starts_sglang else 1

    @property
    def uses_ray(self) -> bool:
        return any(c.learns_on_ray or c.rollout.uses_actors for c in self.by_policy().values())

    def by_policy(self) -> dict[str, "TrainerConfig"]:
        """Each policy's whole config. The only policy of a plain run has the name ""."""
        shared = self.model_dump(exclude={"policies"})
        resolved = {}
        for name, overrides in self.policies.items():
            if run_wide := sorted(overrides.keys() & _RUN_WIDE_KEYS):
                raise ValueError(f"policies.{name}: set {', '.join(run_wide)} for the whole run")
            try:
                merged: dict[str, Any] = _merge(shared, overrides) | {
                    "run_dir": self.run_dir / name
                }
                for key in ("record", "replay"):
                    if folder := getattr(self.rollout, key):
                        merged["rollout"] = merged["rollout"] | {key: folder / name}
                resolved[name] = TrainerConfig.model_validate(merged)
            except ValidationError as error:
                raise ValueError(f"policies.{name}: {describe_faults(error)}") from None
        return resolved or {"": self}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        policies = self.by_policy().values()
        on_ray = [c for c in policies if c.learns_on_ray]
        wanted = sum(c.train.ranks + c.rollout.actors * c.sampler_gpus for c in on_ray)
        widest = max(c.sampler_gpus for c in policies)
        if self.gpus < widest:
            raise ValueError(
                f"sglang.args spread a server over {widest} GPUs, but the run has {self.gpus}"
            )
        if 0 < self.gpus < wanted:
            unless = f" (or {widest} for an actor, by sglang.args)" if widest > 1 else ""
            raise ValueError(
                f"train.ranks and rollout.actors take a GPU each{unless}, {wanted} in all, but "
                f"the run has {self.gpus}"
            )
        if self.parts.filter == "mixed" and self.rollout.group_size == 1:
            raise ValueError("the filter `mixed` drops every group of one; raise group_size")
        urls = [c.sglang.url for c in policies for _ in range(c.rollout.actors or 1)]
        if any(url and urls.count(url) > 1 for url in urls):
            raise ValueError("a server holds one set of weights, so sglang.url cannot be shared")
        return self


def read_config(path: Path) -> TrainerConfig:
    try:
        return TrainerConfig.model_validate_json(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror}") from None
    except ValidationError as error:
        raise ConfigError(f"{path}: {describe_faults(error)}") from None


def describe_faults(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, item['loc'])) or 'config'}: "
        + item["msg"].removeprefix("Value error, ")
        for item in error.errors()
    )


def _server_layout(args: tuple[str, ...]) -> ServerLayout:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for short, word in (("tp", "tensor"), ("pp", "pipeline"), ("dp", "data")):
        names = (f"--{short}", f"--{short}-size", f"--{word}-parallel-size")
        parser.add_argument(*names, type=int, default=1)
    parser.add_argument("--enable-dp-attention", action="store_true")
    parser.add_argument("--dtype", choices=["auto", *_SERVER_DTYPES])
    try:
        given, _ = parser.parse_known_args(args)
    except argparse.ArgumentError as error:
        raise ValueError(str(error)) from None
    if min(given.tp, given.pp, given.dp) < 1:
        raise ValueError("a parallel size must be 1 or more")
    gpus = given.tp * given.pp * (1 if given.enable_dp_attention else given.dp)
    attention = max(given.tp // given.dp, 1) if given.enable_dp_attention else given.tp
    return ServerLayout(attention, given.dp, gpus, _SERVER_DTYPES.get(given.dtype))


def _merge(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return merged
