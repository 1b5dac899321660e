"""Which packages a run trained with: those of the trainer's interpreter, not the harness's."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness.launchers.base import Job
from harness.runs.plan import RunPlan
from harness.runs.probing import process_logs

# A job may write this into its run folder, in the format of `pip freeze`.
PACKAGES_FILE = "packages.txt"
# It adds a parent's packages to a layer. Python reads such files in order, and this must be last.
LAYER_FILE = "zzz_inherited.pth"
TIMEOUT_SECONDS = 30

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
# These start the rest of their command line in the environment that they were given.
_WRAPPERS = {"nice", "nohup", "timeout", "time", "stdbuf", "taskset", "numactl", "mpirun"}
# `TOOL run` starts the rest in an environment that the tool chooses.
_MANAGERS = {"uv", "poetry", "pdm", "pipenv", "pixi", "conda", "mamba", "micromamba"}
_ENTRY_POINTS = {"torchrun", "accelerate", "deepspeed", "trl", "tune", "pytest", "-m", "--module"}
_TAKES_A_PYTHON = {"--python", "-p", "--name", "-n", "--with", "--extra", "--group"}
_ASSIGNMENT = re.compile(r"\w+=")
_FROZEN = re.compile(
    r"^([A-Za-z0-9][\w.-]*)(?:==(\S+)| @ (?:\S+@([0-9a-f]{9})\w*\b)?)", re.MULTILINE
)

# Runs in the trainer's interpreter, which may be old. Folder names give versions, so that no
# metadata is parsed. A package installed from git gets its commit, as its version seldom moves.
_LISTER = """
import sys
sys.path[:] = sys.argv[1:] + [entry for entry in sys.path if entry]
import os
folders = [entry for entry in sys.path if os.path.isdir(entry)]
sys.path[:len(sys.argv) - 1] = []
import json
found = [["python", ".".join(map(str, sys.version_info[:3]))]]
for folder in folders:
    for entry in sorted(os.listdir(folder)):
        stem, suffix = os.path.splitext(entry)
        if suffix in (".dist-info", ".egg-info") and "-" in stem:
            name, version = stem.split("-")[:2]
            try:
                with open(os.path.join(folder, entry, "direct_url.json")) as file:
                    version += "@" + json.load(file)["vcs_info"]["commit_id"][:9]
            except (OSError, ValueError, KeyError):
                pass
            found.append([name, version])
sites = [os.path.abspath(folder) for folder in folders if folder.endswith("-packages")]
print("\\n" + json.dumps([found, sites]))
"""

# By the question that was asked: the packages, and when each folder of theirs last changed.
_answers: dict[str, tuple[dict[str, str], dict[str, int | None]]] = {}


def trainer_packages(plan: RunPlan, shares_software: bool) -> dict[str, str]:
    """Versions by name, with the interpreter's under `python`. Empty if they are unknown.

    Call it after the job, since a tool such as uv makes the environment as the job starts.
    `shares_software` says that the job saw this machine's programs, and not a container's.
    """
    with suppress(OSError):
        frozen = (plan.run_dir / PACKAGES_FILE).read_text("utf-8", errors="replace")
        pins = [
            (name, version or commit or "?") for name, version, commit in _FROZEN.findall(frozen)
        ]
        return _by_name([*pins, ("python", "?")]) if pins else {}
    if not shares_software:
        return {}  # The interpreter of that name on this machine may be another one.
    if listed := packages_of(plan.job.command, plan.job.cwd, os.environ | plan.job.env):
        return listed
    # A script may use an environment in the run's tree, which will be gone when the trace is read.
    records = (record for log in process_logs(plan.run_dir) for record in log)
    return packages_in_sites({record["site"] for record in records if "site" in record})


def packages_of(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> dict[str, str]:
    """The packages of the interpreter that this command would start."""
    variables = {name: value for name, value in env.items() if not name.startswith("CONVERGE_")}
    variables |= {"UV_NO_SYNC": "1", "PIXI_NO_INSTALL": "true"}  # Asking must install nothing.
    interpreter = _interpreter(list(command), cwd, variables)
    if interpreter is None:
        return {}
    # As arguments, so that the job's own start-up hooks on that path are not run.
    extra = [entry for entry in variables.pop("PYTHONPATH", "").split(os.pathsep) if entry]
    words = [*interpreter, "-c", _LISTER, *extra]
    choosing = {k: v for k, v in variables.items() if re.search("PYTHON|PATH|ENV|UV_|CONDA", k)}
    question = json.dumps([words, str(cwd), choosing])
    packages, folders = _answers.get(question, ({}, {}))
    if not folders or None in folders.values() or folders != _change_times(list(folders)):
        try:
            printed = subprocess.run(
                words,
                cwd=cwd,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
                check=True,
            ).stdout
            found, sites = json.loads(printed.strip().rpartition(b"\n")[2])
        except (OSError, ValueError, TypeError, subprocess.SubprocessError):
            return {}
        packages = _by_name(found)
        _answers[question] = packages, _change_times(sites)
    return dict(packages)


def packages_in_sites(sites: Iterable[str]) -> dict[str, str]:
    """For a command that hides its interpreter, from the folders that the probe saw it use."""
    # A layer comes before the environment that it inherits from.
    folders = sorted(map(Path, sites), key=lambda site: (not (site / LAYER_FILE).exists(), site))
    stems = (info.stem for folder in folders for info in folder.glob("*-*.dist-info"))
    return _by_name([stem.split("-")[:2] for stem in stems])


def trainer_python(job: Job) -> Path:
    """The interpreter that the job starts. Where its command hides that, the one on its PATH."""
    env = os.environ | job.env
    words = _interpreter(list(job.command), job.cwd, env) or []
    if _has_uv_run(job):
        words = [f"{env.get('UV_PROJECT_ENVIRONMENT', '.venv')}/bin/python", "python", "python3"]
    elif len(words) != 1:
        mentioned = any(sys.executable in word for word in job.command)
        words = [sys.executable] if mentioned else ["python", "python3"]
    found = (_located(word, job.cwd, env) for word in words)
    return next(filter(None, found), Path(sys.executable))


def names_its_python(job: Job) -> bool:
    """False where a script or a tool such as conda chooses the interpreter."""
    return len(_interpreter(list(job.command), job.cwd, os.environ | job.env) or []) == 1


def syncs_as_it_starts(job: Job) -> bool:
    """`uv run` first installs what the project declares."""
    told_not_to = "--no-sync" in job.command or (os.environ | job.env).get("UV_NO_SYNC")
    return _has_uv_run(job) and not told_not_to


def _has_uv_run(job: Job) -> bool:
    return "run" in job.command and any(Path(word).name == "uv" for word in job.command)


def canonical_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _located(program: str, cwd: Path, env: Mapping[str, str]) -> Path | None:
    """Links are not followed, since a virtual environment's interpreter is one."""
    search = os.pathsep.join(str(cwd / entry) for entry in os.get_exec_path(env))
    path = cwd / program if "/" in program else shutil.which(program, path=search)
    return Path(os.path.normpath(path)) if path and Path(path).exists() else None


def _interpreter(words: list[str], cwd: Path, env: dict[str, str]) -> list[str] | None:
    """The words that start the command's Python. `env` gains what the command itself sets."""
    if not words:
        return None
    program, *rest = words
    name = Path(program).name
    if _PYTHON.fullmatch(name):
        return [program]
    if name == "env":
        while rest and _ASSIGNMENT.match(rest[0]):
            env.update([rest.pop(0).partition("=")[::2]])
        return _interpreter(rest, cwd, env)
    if name in _WRAPPERS:
        while rest and (rest[0].startswith("-") or rest[0][:1].isdigit()):
            del rest[0]
        return _interpreter(rest, cwd, env)
    if name in _MANAGERS:
        return _through_manager(words, cwd)
    return _of_script(program, cwd, env)


def _through_manager(words: list[str], cwd: Path) -> list[str] | None:
    """The tool is asked with the command's own options, so that it chooses as it did then."""
    if "run" not in words or "--script" in words:
        return None
    for index in range(words.index("run") + 1, len(words)):
        word, before = words[index], words[index - 1]
        if before in _TAKES_A_PYTHON:
            continue
        if _PYTHON.fullmatch(Path(word).name):
            return words[: index + 1]
        if word in _ENTRY_POINTS or word.endswith(".py"):
            # uv gives a script that lists its own dependencies an environment of its own.
            return None if "# /// script" in _head(cwd / word) else [*words[:index], "python"]
        if not word.startswith("-") and not before.startswith("-"):
            break  # Another program, which may start any interpreter.
    return None


def _of_script(program: str, cwd: Path, env: dict[str, str]) -> list[str] | None:
    """A program such as torchrun names its interpreter in its first line."""
    first, _, rest = _head(_located(program, cwd, env) or Path()).partition("\n")
    if not first.startswith("#!"):
        return None
    words = first[2:].split()
    # pip and uv write this where the interpreter's path is long or has a space in it.
    if rest.startswith("'''exec' "):
        with suppress(ValueError):
            words = shlex.split(rest.partition("\n")[0])[1:2]
    if words and Path(words[0]).name == "env":
        del words[0]
    return words[:1] if words and _PYTHON.fullmatch(Path(words[0]).name) else None


def _head(path: Path) -> str:
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.read(8192)
    except OSError:
        return ""


def _by_name(found: Sequence[Sequence[str]]) -> dict[str, str]:
    """Of two copies of a package, the first on the path is the one that is imported."""
    named = {canonical_name(name): version for name, version in reversed(found)}
    return dict(sorted(named.items()))


def _change_times(folders: list[str]) -> dict[str, int | None]:
    paths = map(Path, folders)
    return {str(path): path.stat().st_mtime_ns if path.exists() else None for path in paths}
