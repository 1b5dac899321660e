"""What a metric's name says about it. Names are matched by whole words, in any letter case."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Literal

Direction = Literal["higher", "lower"]
Stage = Literal["data", "rollout", "reward", "advantage", "loss", "gradient", "update"]

# In the order in which one training step passes through them.
STAGES: tuple[Stage, ...] = ("data", "rollout", "reward", "advantage", "loss", "gradient", "update")


def _any_of(words: str) -> re.Pattern[str]:
    """Matches any of these in a name that `_spaced` has prepared. `_` joins a phrase."""
    return re.compile(rf"\b(?:{'|'.join(words.split()).replace('_', ' ')})\b")


_CLOCK = _any_of("timestamp wall_?clock clock date datetime eta remaining_time pid")
_DURATION = _any_of(
    "times? timings? timers? timeperf (?:run|wall|step|up|down)time wall$ elapsed durations?"
    " latency latencies ttft tpot dt secs? seconds ms(?!_ssim|_marco) msec millis minutes hours"
    " s_it s_step step_avg (?<=_)(?:s|us|ns)$ profil(?:e|er|ing)"
)
_RATE = _any_of(
    "throughput speed [fstw]ps ups qps tgs [mh]fu [tgp]?flops? flos bandwidth"
    " per_(?:s|secs?|second|min|minute|hour)"
    " (?:it|iters?|toks?|tokens|samples|steps|imgs?)_s(?:ec)?"
)
_MEMORY = _any_of("mem memory v?ram rss gb gib mib mb$ alloc allocated reserved ooms?")
_HARDWARE = _any_of(
    "util utili[sz]ation cpus? gpus? cuda disk watts cache cached idle wait queue inflight"
    " preempted preemptions?"
)
_MACHINE = (_CLOCK, _DURATION, _RATE, _MEMORY, _HARDWARE)
# Everything in these groups is a reading of the machine.
_MONITORS = _any_of("^system$ ^sys$ ^ray$")
_PERFORMANCE = _any_of("^perf ^performance")
# An expert's utilisation, or the time limit of an episode, is set by training.
_NOT_THE_MACHINE = _any_of(
    "experts?_util\\w* codebook time_limit time_steps time_?outs? replay_memory memory_size"
)
_TRAINING = _any_of(
    "rewards? scores? returns? acc accuracy correct correctness success solved f1 recall"
    " exact_match loss(?:es)? nll perplexity ppl entropy kl norm penalty bonus num_tokens"
    " ^pass(?:_at)?(?:_k)?$ pass_(?:rate|at)"
)
# The members of such a group may have any name, as `rewards/feet_air_time` does.
_GROUP_OF_TERMS = _any_of("(?:rewards?|loss(?:es)?|norms?|gradients|grads|parameters|weights)$")
_PLAINLY_A_TIME = _any_of("^time$ (?:latency|s|ms|secs?|seconds)$")

_REWARD = _any_of(
    "rewards? rew scores? return ep_ret acc accuracy correct correctness success pass solved"
    " win_rate f1 auc auroc bleu rouge[a-z]? precision recall exact_match"
)
_COST = _any_of("loss(?:es)? nll perplexity ppl bpb bpc cross_entropy wer cer mse mae rmse")
_MISMATCH = _any_of("err error gap abs_diff probs_diff logp_difference")
# These fall or rise as the policy moves, whether or not it gets better.
_SURROGATE = _any_of("pg policy actor surrogate ppo grpo kl entropy value vf critic qf? alpha aux")
# These measure the size or the spread of something, not how good it is.
_NO_QUALITY = _any_of(
    "std stdev var variance count num len lengths? tokens norm scale coef weight penalty"
    " frac fraction share ratio rejected filtered"
)
_EVALUATION = _any_of("eval evaluation val valid validation test")
_LEARNING_RATE = _any_of("lr learning_?rate")
_COUNTER = re.compile(
    r"(?:^| )(?:(?:global |total |current )?(?:steps?|timesteps)|epoch|iter|iterations?)$"
)
_CHECKSUM = _any_of("checksums? fingerprints? hash digest crc")
_SECONDARY = _any_of("min max best worst aux shaped format")
_NORM = _any_of("norm gnorm")

# The first rule that fits gives the stage.
_STAGE_RULES: tuple[tuple[re.Pattern[str], Stage], ...] = (
    (_LEARNING_RATE, "update"),
    (_any_of("grads? gradients? gnorm num_zeros loss_scale"), "gradient"),
    (_any_of("versions? staleness"), "rollout"),
    (_any_of("loss(?:es)? kl gap diff difference importance prob_error"), "loss"),
    (_any_of("updates? weights? params? parameters? momentum"), "update"),
    (_any_of("adv advantages? returns"), "advantage"),
    (_REWARD, "reward"),
    (_any_of("zero_std all_wrong shaping unscored"), "reward"),
    (_any_of("prompts? data dataset batch_size consumed seen epoch"), "data"),
    (_any_of("responses? completions? generated? generation truncated aborted"), "rollout"),
    (_any_of("rollouts? episodes? episodic ep_len tokens turns seqlen"), "rollout"),
    (_any_of("entropy clip clipped clipfrac ratio log_?probs? logps? nll perplexity ppl"), "loss"),
)


@lru_cache(maxsize=16384)
def _spaced(name: str) -> str:
    """`Train/stepTime_ms` becomes `train step time ms`."""
    split = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return " ".join(re.findall(r"f1|[a-z]+", split.lower()))


def words_of(name: str) -> set[str]:
    return set(_spaced(name).split())


def _has(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.search(_spaced(name)))


def is_machine_quantity(name: str, checked: Collection[str] = ()) -> bool:
    """Whether it is a time, a throughput, a use of memory or another reading of the machine.

    A name can mislead, so a metric that a check reads is never set aside as one.
    """
    return name not in checked and _is_named_for_the_machine(name)


@lru_cache(maxsize=16384)
def _is_named_for_the_machine(name: str) -> bool:
    """The last noun says what is measured: `reward_time` is a time, but `memory_loss` is not."""
    if _has(_NOT_THE_MACHINE, name) or is_checksum(name):
        return False
    # The slash in `tok/s` means "per".
    *groups, leaf = re.split(r"/(?!(?:s|sec|it)\b)", name)
    if any(map(_is_group_of_timers, groups)) or (groups and _has(_MONITORS, groups[0])):
        return True
    if any(_has(_GROUP_OF_TERMS, group) for group in groups) and not _has(_PERFORMANCE, name):
        return _has(_PLAINLY_A_TIME, leaf)
    for part in (leaf, *reversed(groups)):
        machine, training = max(_end_of(kind, part) for kind in _MACHINE), _end_of(_TRAINING, part)
        if machine or training:
            return machine >= training or _spaced(part).startswith(("time compute", "time per"))
    return _has(_PERFORMANCE, name) and not (_has(_REWARD, name) or _has(_COST, name))


def _is_group_of_timers(group: str) -> bool:
    """`timing_s/reward` is how long the rewards took, but `time_series/accuracy` is a task's."""
    words = _spaced(group)
    return 0 < _end_of(_DURATION, words) == len(words)


def _end_of(pattern: re.Pattern[str], name: str) -> int:
    """Where its last match in the spaced name ends. 0 if there is none."""
    return max((found.end() for found in pattern.finditer(_spaced(name))), default=0)


def is_checksum(name: str) -> bool:
    """Such a metric is equal or unequal. Its level means nothing."""
    return _has(_CHECKSUM, name)


def is_training_level(name: str, checked: Collection[str] = ()) -> bool:
    """Whether its level describes training, so that runs with different seeds can be compared."""
    return not (is_machine_quantity(name, checked) or is_checksum(name))


def is_duration(name: str) -> bool:
    is_other = any(_has(kind, name) for kind in (_CLOCK, _RATE, _MEMORY)) or is_counter(name)
    return is_machine_quantity(name) and _has(_DURATION, name) and not is_other


def is_evaluation(name: str) -> bool:
    """Each point of such a metric is already a mean over a held-out data set."""
    group = name.partition("/")[0]
    return _has(_EVALUATION, group) and not words_of(group) & {"tokens", "toks", "samples", "seqs"}


def is_learning_rate(name: str) -> bool:
    return _has(_LEARNING_RATE, name)


def is_norm(name: str) -> bool:
    return _has(_NORM, name)


def is_counter(name: str) -> bool:
    """Whether it only counts steps or epochs, as `train/global_step` does."""
    leaf = _spaced(name.rpartition("/")[2])
    if leaf == "step" or leaf.endswith(("time per step", "ms per step")):
        return not is_machine_quantity(name)  # `timing/step` is how long a step took.
    return bool(_COUNTER.fullmatch(leaf))


def direction_of(name: str, logged: Iterable[str] = ()) -> Direction | None:
    """Which way is good. None if that is unknown, or if neither is, as for entropy.

    `logged` holds the names of the run's other metrics. In a run that logs a reward, a plain
    training `loss` is a policy-gradient loss, whose level says nothing about quality.
    """
    if is_machine_quantity(name):
        if _has(_RATE, name):
            return "higher"
        return "lower" if is_duration(name) or _has(_MEMORY, name) else None
    group, _, leaf = name.rpartition("/")
    if is_checksum(name) or _has(_NO_QUALITY, leaf) or _has(_NO_QUALITY, group.rpartition("/")[2]):
        return None
    # The last part of a name says the most: `loss/avg_final_rewards` is a reward.
    for part in (leaf, name):
        if _has(_MISMATCH, part):
            return "lower"
        if _has(_COST, part):
            if is_evaluation(name):
                return "lower"
            is_surrogate = _has(_SURROGATE, name) and "cross" not in words_of(name)
            return None if is_surrogate or any(map(_is_rl_reward, logged)) else "lower"
        if _has(_REWARD, part):
            return "higher"
        if stage_of(part) is not None:
            return None
    return None


def worse_side(name: str, logged: Iterable[str] = ()) -> int:
    """-1 if lower is worse, 1 if higher is, and 0 if the name does not say."""
    return {"higher": -1, "lower": 1, None: 0}[direction_of(name, logged)]


def measures_learning(name: str, logged: Iterable[str] = ()) -> bool:
    """Whether it says how good the model is, as a reward, an accuracy or a validation loss does."""
    is_quality = is_training_level(name) and not _has(_MISMATCH, name)
    return is_quality and direction_of(name, logged) is not None


def headline_metrics(logged: Collection[str]) -> list[str]:
    """The one training metric and the one evaluation metric that best measure learning."""

    def rank(name: str) -> tuple[bool, bool, int, str]:
        words = words_of(name)
        return _has(_SECONDARY, name), "raw" not in words, len(words), name

    ranked = sorted((name for name in logged if measures_learning(name, logged)), key=rank)
    training = [name for name in ranked if not is_evaluation(name)]
    return training[:1] + list(filter(is_evaluation, ranked))[:1]


@lru_cache(maxsize=16384)
def _is_rl_reward(name: str) -> bool:
    words = words_of(name)
    return bool(words & {"reward", "rewards", "rew", "return"}) and not is_machine_quantity(name)


def stage_of(name: str) -> Stage | None:
    """The stage of a training step that produces it. Evaluation is not part of a step."""
    if is_machine_quantity(name) or is_evaluation(name):
        return None
    group, _, leaf = name.rpartition("/")
    if is_checksum(name) and leaf in STAGES:
        return leaf
    by_leaf, by_name = (
        next((stage for rule, stage in _STAGE_RULES if _has(rule, part)), None)
        for part in (leaf, name)
    )
    if _spaced(group) in ("reward", "rewards"):
        return "reward"
    # `completions/clipped_ratio` and `rollout/entropy` describe the samples, not the loss.
    return by_name if by_leaf == "loss" and by_name == "rollout" else by_leaf or by_name
