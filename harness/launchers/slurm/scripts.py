"""The scripts of one Slurm job. A recipe's text enters them only as quoted words."""

import json
import math
import shlex
import sys
from itertools import takewhile
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from harness.errors import ConfigError
from harness.files import write_whole
from harness.launchers.base import Job
from harness.launchers.node import as_script
from harness.launchers.node.ray_agent import with_paths_replaced
from harness.launchers.node.supervisor import Orders
from harness.recipe.layers import shown
from harness.recipe.site.clusters import SlurmSettings

_HERE = Path(__file__).parent
_DEFAULT = "job.sbatch.j2"
_IS_RECENT = "import sys; sys.exit(sys.version_info < (3, 9))"


def folder_of(job: Job) -> Path:
    return job.run_dir / "slurm" / str(job.launch)


class Scripts:
    def __init__(self, settings: SlurmSettings, project_root: Path) -> None:
        self._settings, self._root = settings, project_root
        # A container does not have this machine's interpreter.
        self._python = settings.python or ("python3" if settings.container else sys.executable)
        self._path = project_root / settings.template if settings.template else _HERE / _DEFAULT
        environment = SandboxedEnvironment(
            loader=jinja2.DictLoader({"default": (_HERE / _DEFAULT).read_text()}),
            undefined=jinja2.StrictUndefined,
            finalize=_quoted,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        try:
            self._template = environment.from_string(self._path.read_text(encoding="utf-8"))
        except OSError as error:
            raise self._fault(f"It cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise self._fault("It is not text in UTF-8.") from None
        except jinja2.TemplateSyntaxError as error:
            raise self._fault(f"Line {error.lineno}: {error.message}") from None

    def render(self, job: Job) -> str:
        command_file = str(folder_of(job) / "command.sh")
        # A job in another commit's worktree still reads the data that only the project has.
        folders = sorted({self._root, job.cwd, job.run_dir})
        own_mounts = [f"{path}:{path}" for path in folders]
        values = {
            **self._settings.model_dump(include={"account", "partition"}),
            "container": self._settings.container if job.container is None else job.container,
            "mounts": own_mounts + self._settings.mounts,
            "name": job.name,
            "nodes": job.nodes,
            "gpus": job.gpus,
            "minutes": job.timeout and math.ceil(job.timeout / 60),
            "pass_env": list(job.pass_env),
            "cwd": job.cwd,
            "run_dir": job.run_dir,
            "command": ["bash", command_file],
        }
        try:
            script = self._template.render(values)
        except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
            kind = "There is no template " if isinstance(error, jinja2.TemplateNotFound) else ""
            raise self._fault(f"{kind}{error}. Its variables: {', '.join(values)}.") from None
        if shlex.quote(command_file) not in script:
            raise self._fault("It never starts the trainer. Add a line: srun {{ command }}")
        return script

    def write(self, job: Job) -> None:
        folder = folder_of(job)
        write_whole(folder / "job.sbatch", self.render(job))
        write_whole(folder / "command.sh", self._command_script(job))
        # Copied, since a node or its container may not see where the harness is installed.
        write_whole(folder / "supervisor.py", as_script("supervisor"))
        for name in ["segment.sh", *(["ray_node.sh"] if _needs_ray_cluster(job) else [])]:
            write_whole(folder / name, (_HERE / name).read_text())

    def for_sbatch(self, job: Job, segment: int) -> str:
        """The template's directives, over a body that runs the template and records its end."""
        header = takewhile(
            lambda line: line.lstrip()[:1] in ("", "#"), self.render(job).split("\n")
        )
        words = ["bash", str(folder_of(job) / "segment.sh"), str(segment)]
        words.append(f"{job.timeout:.3f}" if job.timeout else "0")
        words += job.finished if segment < job.segments else []
        directives = [line for line in header if line.startswith("#SBATCH")]
        return "\n".join(["#!/bin/bash", *directives, f"exec {shlex.join(words)}", ""])

    def _command_script(self, job: Job) -> str:
        """The environment is set here, past srun, where a container's own cannot replace it."""

        def on_node(text: str) -> str:
            return shlex.quote(with_paths_replaced(text, {sys.executable: self._python}))

        folder, has_ray = folder_of(job), _needs_ray_cluster(job)
        metrics = str(job.metrics) if job.metrics else None
        orders = Orders(metrics=metrics, gpus=job.gpus, slurm_folder=str(folder))
        supervisor = ["-I", "-S", str(folder / "supervisor.py"), json.dumps(orders._asdict())]
        through = shlex.join(["bash", str(folder / "ray_node.sh")] if has_ray else [])
        lines = [
            "#!/bin/bash",
            f"cd -- {shlex.quote(str(job.cwd))} || exit",
            # With Ray, only the first node runs the command.
            f"export CONVERGE_SLURM_TASKS={1 if has_ray else '$SLURM_STEP_NUM_TASKS'}",
            "supervised=()",
            f"for python in {shlex.quote(self._python)} python3; do",
            f'  "$python" -I -S -c {shlex.quote(_IS_RECENT)} 2>/dev/null &&',
            f'    supervised=("$(command -v "$python")" {shlex.join(supervisor)}) && break',
            "done",
            '[[ $supervised ]] || echo "No Python 3.9 or later is here to supervise the trainer."',
            *(f"export {on_node(f'{name}={value}')}" for name, value in job.env.items()),
            f'exec -- {through} "${{supervised[@]}}" {" ".join(map(on_node, job.command))}',
        ]
        return "\n".join([*lines, ""])

    def _fault(self, reason: str) -> ConfigError:
        return ConfigError(f"slurm.template: {shown(self._path)}: {reason}")


def _quoted(value: object) -> str:
    words = value if isinstance(value, list) else ["" if value is None else value]
    return shlex.join(map(str, words))


def _needs_ray_cluster(job: Job) -> bool:
    # On one node, `ray.init` starts its own, unless it is told to join one.
    return job.drives_ray and (job.nodes > 1 or job.env.get("RAY_ADDRESS", "local") != "local")
