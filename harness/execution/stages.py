"""A recipe's `setup` and `after` commands, as part of the job that any launcher runs.

They share the trainer's job, since what they make may exist only in its container or on its node.
The job's command becomes a short script of `sh`, which takes every word as an argument: no shell
reads the recipe's text, and a launcher can still point paths and `python` at its own.
"""

import re
from dataclasses import replace

from check_metrics import History, SourceError, load
from harness.launchers.base import Job, JobState
from harness.launchers.endings import (
    CANCELLED,
    INFRASTRUCTURE,
    INTERRUPTED,
    STALLED,
    STOPPED_EARLY,
    TIMEOUT,
)
from harness.launchers.logs import tail_of
from harness.runs.plan import RunPlan
from harness.runs.relocation import relocated

_FAILED = re.compile(r"converge: (setup|after) command (\d+) exited with status (\d+)\.")
_LAST_LINES_BYTES = 4096  # A launcher may add lines of its own.
_PRELUDE = """\
failed() { printf '\\nconverge: %s exited with status %s.\\n' "$1" "$2"; exit "$2"; }
ended() { case $1 in 134|135|137|139) kill -$(($1 - 128)) $$ ;; esac; exit "$1"; }
trap 'exit 143' TERM"""
# A command that is ended from outside may die before its shell, which then reports it.
_FROM_OUTSIDE = {TIMEOUT, STALLED, STOPPED_EARLY, CANCELLED, INTERRUPTED, *INFRASTRUCTURE}
# Where Slurm starts the command on every node, the others wait for the first to set up.
_ON_FIRST_NODE = '[ "${SLURM_NODEID:-0}" = 0 ]'
_READY = '"$CONVERGE_RUN_DIR/.setup-$SLURM_JOB_ID-$SLURM_RESTART_COUNT"'


def staged(plan: RunPlan, job: Job) -> Job:
    """The job that trains. In a run of several segments, `after` gets a job of its own."""
    return _around(plan, job, trains=True, finishes=not finishes_apart(plan))


def finishes_apart(plan: RunPlan) -> bool:
    """Only the harness can tell which segment was the last, and a node may not have it."""
    return bool(plan.recipe.after) and plan.job.segments > 1


def finishing(plan: RunPlan, job: Job) -> Job:
    return _around(plan, replace(job, segments=1), trains=False, finishes=True)


def with_failed_stage(plan: RunPlan, ending: JobState) -> JobState:
    """The ending, laid at the `setup` or `after` command that caused it, if one did."""
    recipe = plan.recipe
    if not ending.failure or ending.cause in _FROM_OUTSIDE or not (recipe.setup or recipe.after):
        return ending
    for stage, number, status in _FAILED.findall(tail_of(plan.job.log, _LAST_LINES_BYTES))[-1:]:
        commands = (recipe.setup if stage == "setup" else recipe.after)[int(number) - 1 :]
        words = " ".join(" ".join(commands[0]).split())[:100] if commands else ""
        failure = f"The {stage} command {number} ({words}) exited with status {status}."
        _, cause, detail = ending.failure.partition(" Cause: ")
        return replace(ending, failure=failure + cause + detail)
    return ending


def with_after_metrics(plan: RunPlan, history: History) -> History:
    """Adds what `after` wrote to a run that trained to its end. Raises SourceError."""
    name = plan.recipe.after_metrics
    # Steps that `after` logged must not make a short run look whole.
    if not (name and plan.recipe.after and history) or plan.schedule.shortfall(history):
        return history
    run_dir = plan.run_dir.resolve()
    if not (path := plan.run_dir / name).exists():
        raise SourceError(f"The after commands wrote no {path.name} in the run's folder.")
    added = load(path, within=run_dir)
    for metric in sorted(added.keys() & history.keys()):
        raise SourceError(f"Both the trainer and {path.name} log {metric!r}. Rename it in one.")
    joined = History({**history, **added}, (*history.notes, *added.notes))
    joined.problems = (*history.problems, *added.problems)
    joined.cut_records = (*history.cut_records, *added.cut_records)
    return joined


def _around(plan: RunPlan, job: Job, trains: bool, finishes: bool) -> Job:
    recipe, words = plan.recipe, list[str]()
    if not (recipe.setup or (finishes and recipe.after)):
        return job

    def call(command: list[str]) -> str:
        first = len(words) + 1
        words.extend(command)
        return " ".join(f'"${{{number}}}"' for number in range(first, len(words) + 1))

    def stage(name: str, commands: list[list[str]]) -> list[str]:
        return [
            f'(exec {call(_in_tree(plan, command))}) || failed "{name} command {number}" $?'
            for number, command in enumerate(commands, 1)
        ]

    on_every_node = job.nodes > 1 and not job.drives_ray
    lines = stage("setup", recipe.setup)
    if lines and on_every_node:
        wait = f"else until [ -e {_READY} ]; do sleep 1; done; fi"
        lines = [f"if {_ON_FIRST_NODE}; then", *lines, f": >{_READY}", wait]
    if not (finishes and recipe.after):
        lines.append(f"exec {call(job.command)}")
    else:
        lines += [f"(exec {call(job.command)}) || ended $?"] if trains else []
        lines += [f"{_ON_FIRST_NODE} || exit 0"] if on_every_node else []
        lines += stage("after", recipe.after)
    written = [recipe.after_metrics] if recipe.after_metrics else []
    return replace(
        job,
        command=["/bin/sh", "-c", "\n".join([_PRELUDE, *lines]), "converge", *words],
        outputs=(*job.outputs, *written),
    )


def _in_tree(plan: RunPlan, command: list[str]) -> list[str]:
    """As for the trainer, a path into the checkout leads to the commit under test."""
    if plan.template.tree is None:
        return command
    job = replace(
        plan.job, command=command, cwd=plan.invocation.cwd or plan.template.tree.source, env={}
    )
    return relocated(job, plan.template.tree).command
