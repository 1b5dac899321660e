"""Hands commands to their trainers' own parsers, and says what came of it."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from check_metrics.errors import did_you_mean
from harness.launchers.logs import tail_of
from harness.runs.plan import RunPlan
from harness.stacks.base import ParserCall
from harness.tools.doctor import rehearse
from harness.tools.doctor.diagnosis import Health

DEFAULT_TIMEOUT = 600.0  # `uv run` may have an environment to build first
_MAX_QUOTE = 600
_NO_GPU = re.compile(
    r"libcuda\.so|libnvidia-ml|no NVIDIA driver|not compiled with CUDA|No CUDA GPUs"
    r"|CUDA driver|0 active drivers",
    re.IGNORECASE,
)
_UNSET = re.compile(r"Environment variable '(\w+)' not found")  # as OmegaConf says it
_QUIET = {
    "HYDRA_FULL_ERROR": "1",  # or Hydra prints the error, and exits
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",  # NeMo-RL imports it, whichever logger is on
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@dataclass
class Rehearsal:
    """One command. Its plan's folder is a scratch one, since the trainer may write to it."""

    plan: RunPlan
    call: ParserCall
    result: dict[str, Any] = field(default_factory=dict)

    @property
    def result_file(self) -> Path:
        return self.plan.run_dir / "rehearsal.json"

    @property
    def last_line(self) -> str:
        lines = tail_of(self.plan.job.log, 8192).strip().splitlines()
        return _quoted(lines[-1] if lines else "It printed nothing.")


def rehearse_all(rehearsals: Sequence[Rehearsal], timeout: float) -> None:
    """Fills in each result. `timeout` is the longest wait for one."""
    alike = defaultdict(list)
    for rehearsal in rehearsals:
        call, plan = rehearsal.call, rehearsal.plan
        key = call.python, call.program, call.answers, plan.job.cwd, plan.recipe.env
        alike[plan.recipe.stack, repr(key)].append(rehearsal)
    for waiting in alike.values():
        while waiting:
            _rehearse_some(waiting, timeout)
            if waiting[0].result["outcome"] in ("absent", "unimportable", "unstarted", "late"):
                # The other commands would fail in the same way, after the same wait.
                for rehearsal in waiting[1:]:
                    rehearsal.result = waiting[0].result | {"inputs": None}
            waiting = [rehearsal for rehearsal in waiting if not rehearsal.result]


def parser_finding(rehearsal: Rehearsal, is_elsewhere: bool) -> tuple[Health, str]:
    """`is_elsewhere` if the job will have other software than this machine."""
    result, stack = rehearsal.result, rehearsal.plan.recipe.stack
    outcome = result["outcome"]
    if outcome == "parsed":
        idle = rehearsal.call.idle_flags
        ignored = [flag for flag in result["ignored"] if not flag.startswith(idle)]
        return _on_flags(ignored, result["flags"], stack)
    if outcome == "late":
        return "unchecked", f"{stack} had not parsed it after {result['error']}. Raise --timeout."
    if outcome == "absent":
        name, folder = rehearsal.call.program[-1], rehearsal.plan.job.cwd
        return _lacking(is_elsewhere), f"There is no {name} in {folder}. Mend params.entrypoint."
    if outcome == "ended":
        ends = " or ".join([*rehearsal.call.ends_after, *rehearsal.call.ends_before])
        return "unchecked", f"The program ended before it called {ends}. Check params.entrypoint."
    said = _quoted(result["error"]) if "error" in result else rehearsal.last_line
    said += f" ({result['where']})" if "where" in result else ""
    if _NO_GPU.search(said) and rehearsal.plan.job.gpus and not shutil.which("nvidia-smi"):
        return "unchecked", f"{stack} needs a GPU to get that far. Run this on a GPU node. {said}"
    if outcome in ("unimportable", "unstarted"):
        fix = "Install what it lacks, or name the right Python in params.python."
        if is_elsewhere:
            fix = "Run this in the job's environment, with --launcher local."
        return _lacking(is_elsewhere), f"{stack} does not start here. {said}\n{fix}"
    if unset := _UNSET.search(said):
        fix = "Export it, or set it in the recipe's env."
        return _lacking(is_elsewhere), f"The config reads the variable {unset[1]}. {fix}"
    if any(state == "missing" for _, _, state, _ in result["inputs"]) and _is_about_inputs(result):
        return "unchecked", f"{stack} reads the missing input as it parses. Supply that first."
    unknown = re.search(r"--[\w-]+", said) if "argument" in said else None
    hint = _likely_flag(unknown[0], result["flags"]) if unknown else ""
    return "problem", f"{stack} refuses the command. {said}\nMend the recipe's params.{hint}"


def input_findings(rehearsal: Rehearsal, is_elsewhere: bool) -> Iterator[tuple[Health, str]]:
    inputs = rehearsal.result.get("inputs")
    if inputs is None:
        yield "unchecked", "The model and data are looked for once the trainer starts here."
        return
    if found := [name for _, name, state, _ in inputs if state == "found"]:
        yield "ok", f"Found {', '.join(dict.fromkeys(found))}."
    for key, name, state, seen in inputs:
        if state == "missing":
            fix = "Download or prepare it, or point that key at a copy."
            yield _lacking(is_elsewhere), f"{key} is {name}. {seen} {fix}"
        elif state == "unknown":
            yield "skipped", f"{key} is {name}, which was not checked. {seen}"
    if not inputs:
        yield "skipped", "No model or data was checked, since the config names none."


def _lacking(is_elsewhere: bool) -> Health:
    return "unchecked" if is_elsewhere else "problem"


def _is_about_inputs(result: dict[str, Any]) -> bool:
    missing = (name for _, name, state, _ in result["inputs"] if state == "missing")
    return any(name in result.get("error", "") for name in missing)


def _on_flags(ignored: list[str], known: list[str], stack: str) -> tuple[Health, str]:
    if not ignored:
        return "ok", f"{stack}'s own parser accepts the command."
    if not known:
        return "unchecked", "The script does not read its flags with argparse. Check them by hand."
    hint = _likely_flag(ignored[0], known)
    return "problem", f"{stack} would ignore {', '.join(ignored)}. Mend or remove that.{hint}"


def _likely_flag(flag: str, known: list[str]) -> str:
    return "" if flag in known else did_you_mean(flag, known)


def _quoted(text: str) -> str:
    words = " ".join(text.split())
    return words if len(words) <= _MAX_QUOTE else f"{words[:_MAX_QUOTE]}..."


def _rehearse_some(waiting: Sequence[Rehearsal], timeout: float) -> None:
    """Starts one process, which gives the first command a result, and others until one fails."""
    first = waiting[0]
    call, job = first.call, first.plan.job
    request = {
        "program": call.program,
        "ends_before": call.ends_before,
        "ends_after": call.ends_after,
        "answers": call.answers,
        "commands": [_command_of(rehearsal) for rehearsal in waiting],
    }
    (request_file := job.run_dir / "request.json").write_text(json.dumps(request))
    try:
        with job.log.open("w") as log:
            process = subprocess.Popen(
                [*call.python, rehearse.__file__, str(request_file)],
                cwd=job.cwd,
                env=os.environ | job.env | _QUIET,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
    except OSError as error:
        first.result = {"outcome": "unstarted", "error": str(error)}
        return
    try:
        in_time = _ends_in_time(process, waiting, timeout)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    for rehearsal in waiting:
        with suppress(OSError, ValueError):
            rehearsal.result = json.loads(rehearsal.result_file.read_text())
    if not first.result and in_time:
        first.result = {"outcome": "unstarted", "error": first.last_line}
    elif not first.result:
        first.result = {"outcome": "late", "error": f"{timeout:g} seconds"}


def _ends_in_time(
    process: "subprocess.Popen[bytes]", waiting: Sequence[Rehearsal], timeout: float
) -> bool:
    done, deadline = 0, time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            process.wait(min(timeout, 1))
            return True
        while done < len(waiting) and waiting[done].result_file.exists():
            done, deadline = done + 1, time.monotonic() + timeout
    return False


def _command_of(rehearsal: Rehearsal) -> dict[str, Any]:
    call, job = rehearsal.call, rehearsal.plan.job
    job.run_dir.mkdir(parents=True, exist_ok=True)
    return {
        "arguments": call.arguments,
        # The other variables are the same for every command of one process.
        "env": {name: value for name, value in job.env.items() if str(job.run_dir) in value},
        "inputs": {key: [kind, call.given.get(key)] for key, kind in call.inputs.items()},
        "log": str(job.log),
        "result": str(rehearsal.result_file),
    }
