"""What sbatch is asked for, beyond the template: CPUs, memory, and which variables count."""

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence

from check_metrics.english import counted
from harness.durations import format_duration
from harness.launchers.base import Job, LauncherError
from harness.launchers.slurm.commands import NodeKind, SbatchRequest, SlurmBusy, sbatch_test
from harness.recipe.site.clusters import SlurmSettings

# Slurm may keep some of a node's cores and memory for itself, and sinfo does not say how much.
_USABLE = 0.9
_SHORT_OPTIONS = {"A": "account", "C": "constraint", "c": "cpus-per-task", "p": "partition"}
_SHORT_OPTIONS |= {"q": "qos", "t": "time", "n": "ntasks"}
_OPTION_OF_VARIABLE = {"SBATCH_TIMELIMIT": "time", "SBATCH_MEM_PER_NODE": "mem"}
# Options that exclude each other, under one name.
_FAMILIES = dict.fromkeys(["cpus-per-task", "cpus-per-gpu"], "cpus")
_FAMILIES |= dict.fromkeys(["mem", "mem-per-cpu", "mem-per-gpu"], "memory")
# These would change the job's GPUs, its environment or its output, or make it one we cannot follow.
_NEVER_INHERITED = re.compile(
    r"SBATCH_(GRES|GPUS(_PER_\w+)?|TRES_PER_TASK|ARRAY_INX|WAIT|REQUEUE|EXPORT|ERROR|INPUT)"
    r"|(SLURM|SRUN)_EXPORT_ENV"
)


def request_for(
    job: Job, script: str, settings: SlurmSettings, node_kinds: Callable[[], list[NodeKind]]
) -> SbatchRequest:
    """sbatch ranks SBATCH_* variables above a script. Here they only fill in what is not set."""
    options = [_with_exports(option, job.pass_env) for option in settings.options]
    options += [f"--nodelist={job.node}"] * bool(job.node)
    given = _by_family([*_directives(script), *options])
    cpus, memory = settings.cpus, settings.memory
    if job.gpus:
        cpus = settings.cpus_per_gpu and settings.cpus_per_gpu * job.gpus
        memory = settings.memory_per_gpu and _times(settings.memory_per_gpu, job.gpus)
    own = {"cpus": cpus and f"--cpus-per-task={cpus}", "memory": memory and f"--mem={memory}"}
    asked = [option for family, option in own.items() if option and family not in given]
    options = [*(option for option in asked if option != "--mem=0"), *options]
    given |= _by_family(options)

    variables = {name: _family_of_variable(name) for name in os.environ if name[:7] == "SBATCH_"}
    unset = {name for name, family in variables.items() if family in given}
    unset |= set(filter(_NEVER_INHERITED.fullmatch, os.environ))
    given |= {family: os.environ[name] for name, family in variables.items() if name not in unset}

    has_one_task = given.get("ntasks-per-node", "1") == "1" and "ntasks" not in given
    wants_cpus = cpus is None and has_one_task and not given.keys() & {"cpus", "exclusive"}
    wants_memory = memory is None and "memory" not in given
    plain = SbatchRequest(script, options, unset)
    if not job.gpus or not (wants_cpus or wants_memory):
        return plain
    try:
        share_cpus, share_megabytes = _share(job.gpus, given.get("partition"), node_kinds())
        share = [f"--cpus-per-task={share_cpus}"] * (wants_cpus and share_cpus > 1)
        share += [f"--mem={share_megabytes}M"] * (wants_memory and share_megabytes > 0)
        sized = SbatchRequest(script, [*share, *options], unset)
        if share:
            sbatch_test(sized)
    except SlurmBusy:
        raise
    except LauncherError:
        return plain  # The share is our own guess, and a site's rules may forbid it.
    return sized


def over_partition_limit(job: Job, request: SbatchRequest, kinds: Sequence[NodeKind]) -> str | None:
    """Unless the site sets EnforcePartLimits, `sbatch --test-only` accepts such a job."""
    given = _by_family([*_directives(request.script), *request.options])
    ours = _in_partition(given.get("partition") or os.environ.get("SBATCH_PARTITION"), kinds)
    if not ours or "qos" in given or "SBATCH_QOS" in os.environ:
        return None  # A QOS may lift the partition's limits.
    longest = max(kind.max_seconds or math.inf for kind in ours)
    is_our_time = job.timeout and given.get("time") == str(math.ceil(job.timeout / 60))
    if is_our_time and (job.timeout or 0) > longest:
        return (
            f"The partition {ours[0].partition} has a time limit of {format_duration(longest)}. "
            "Lower the recipe's timeout and raise its segments, or choose another slurm.partition."
        )
    if job.nodes > (most := max(kind.max_nodes or math.inf for kind in ours)):
        return (
            f"The partition {ours[0].partition} gives a job {counted(int(most), 'node')} at most. "
            "Lower the recipe's resources.nodes, or choose another slurm.partition."
        )
    return None


def _in_partition(names: str | None, kinds: Sequence[NodeKind]) -> list[NodeKind]:
    return [k for k in kinds if (k.partition in names.split(",") if names else k.is_default)]


def _share(gpus: int, partition: str | None, kinds: Sequence[NodeKind]) -> tuple[int, int]:
    """The CPUs and megabytes that go with so many GPUs, on the leanest node that has them."""
    fitting = [kind for kind in _in_partition(partition, kinds) if kind.gpus >= gpus]
    return (
        int(min((kind.cpus / kind.gpus for kind in fitting), default=0) * gpus * _USABLE),
        int(min((kind.megabytes / kind.gpus for kind in fitting), default=0) * gpus * _USABLE),
    )


def _times(size: str, count: int) -> str:
    return size if size == "0" else f"{int(size[:-1]) * count}{size[-1]}"


def _with_exports(option: str, names: Sequence[str]) -> str:
    """A site that limits the job's environment still lets the recipe's `pass_env` through."""
    name, _, value = option.partition("=")
    if name != "--export" or not names or value.upper() == "ALL":
        return option
    return "--export=" + ",".join([*([] if value.upper() in ("NONE", "NIL") else [value]), *names])


def _directives(script: str) -> Iterable[str]:
    for line in re.findall(r"^#SBATCH\s(.*)", script, re.MULTILINE):
        try:
            yield from shlex.split(line, comments=True)
        except ValueError:
            yield from line.split()


def _by_family(words: Sequence[str]) -> dict[str, str]:
    """The value of each option. A later one wins, as in sbatch."""
    values = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
        elif word.startswith("-"):
            name, value = _SHORT_OPTIONS.get(word[1:2], word), word[2:]
        else:
            continue
        values[_FAMILIES.get(name, name)] = value or following
    return values


def _family_of_variable(name: str) -> str:
    option = _OPTION_OF_VARIABLE.get(name) or name.removeprefix("SBATCH_").lower().replace("_", "-")
    return _FAMILIES.get(option, option)
