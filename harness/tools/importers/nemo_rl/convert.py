"""From one script's commands and its config to the keys of its recipe."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from check_metrics.errors import CheckError
from check_metrics.language.parser import parse
from check_metrics.schedule import Schedule
from harness import yaml_files
from harness.errors import BadValue
from harness.recipe.model import MAX_SEED
from harness.stacks.nemo_rl import PROGRESS, fixed_overrides
from harness.tools.importers.bash_syntax import read_inside
from harness.tools.importers.bash_words import Word, known, spelled, whole_number, with_defaults
from harness.tools.importers.nemo_rl import commands, conventions, values
from harness.tools.importers.nemo_rl.commands import PythonCall, python_call
from harness.tools.importers.nemo_rl.trace import ScriptTrace, ShellStep
from harness.tools.importers.outcome import CannotImport, Omission

MAX_PARENTS = 20
_CHECKER = "check_metrics.py"
_ALGORITHM = re.compile(r"(?<![a-z])(grpo|sft|dpo|ppo|rm|distillation)(?![a-z])")


class Configs:
    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        self._documents: dict[str, dict[str, Any]] = {}
        self._blocks: dict[tuple[str, str], dict[str, Any]] = {}

    def block(self, config: str, name: str, depth: int = 0) -> dict[str, Any]:
        """One block's own keys, after inheritance through `defaults`."""
        if depth > MAX_PARENTS:
            raise CannotImport(f"{config} inherits through over {MAX_PARENTS} files, or a cycle.")
        if config not in self._documents:
            self._documents[config] = self._document(config)
        if (config, name) not in self._blocks:
            document = self._documents[config]
            parents, own = document.get("defaults") or [], document.get(name)
            block: dict[str, Any] = {}
            for parent in parents if isinstance(parents, list) else [parents]:
                path = posixpath.normpath(posixpath.join(posixpath.dirname(config), str(parent)))
                block |= self.block(path, name, depth + 1)
            self._blocks[config, name] = block | (own if isinstance(own, dict) else {})
        return self._blocks[config, name]

    def _document(self, config: str) -> dict[str, Any]:
        try:
            document = yaml_files.parse(read_inside(self._checkout, config))
        except BadValue as fault:
            raise CannotImport(f"{config}: {fault}") from None
        return document if isinstance(document, dict) else {}


@dataclass
class Conversion:
    trace: ScriptTrace
    configs: Configs
    left_out: list[Omission] = field(default_factory=list)
    seed_override: int | None = None

    def keys(self) -> dict[str, Any]:
        """All but the name and the suites. Raises CannotImport."""
        self.left_out += self.trace.left_out
        step, call = self._training()
        try:
            algorithm, max_steps = self._length(call)
            params = self._params(step, call, algorithm, max_steps)
        except CannotImport as refusal:
            raise CannotImport(refusal.reason, step.place) from None
        resources = {
            "nodes": self._number("NUM_NODES"),
            "gpus": self._number("GPUS_PER_NODE", conventions.DEFAULT_GPUS),
        }
        params["overrides"] = self._cluster(step, params["config"], resources) | params["overrides"]
        required = [
            name for name in self.trace.required if f"${{oc.env:{name}}}" not in str(params)
        ]
        at = self.trace.steps.index(step)
        segments = self._number("NUM_RUNS", 1)
        keys = {
            "stack": "nemo-rl",
            "seed": self._seed(params, algorithm),
            "resources": resources,
            "max_steps": max_steps,
            "segments": segments if segments > 1 else None,
            "timeout": f"{self._number('NUM_MINUTES')}m",
            "progress": self.trace.progress if self.trace.progress != PROGRESS else None,
            "env": self._env(step, max_steps),
            "pass_env": required,
            "params": {key: value for key, value in params.items() if value},
            "setup": self._setup(self.trace.steps[:at]),
            **self._after_training(step, self.trace.steps[at + 1 :], max_steps),
        }
        return {key: value for key, value in keys.items() if value or (key, value) == ("seed", 0)}

    def _seed(self, params: dict[str, Any], algorithm: str) -> int | None:
        seed = self.seed_override
        with suppress(CannotImport):  # An unreadable config is noted already.
            seed = (
                self.configs.block(params["config"], algorithm).get("seed")
                if seed is None
                else seed
            )
        return seed if type(seed) is int and 0 <= seed <= MAX_SEED else None

    def _training(self) -> tuple[ShellStep, PythonCall]:
        calls = [(step, python_call(step)) for step in self.trace.steps]
        found = [(step, call) for step, call in calls if call and call.trains]
        if not found:
            raise CannotImport("No command of the form `run_NAME.py --config` is sure to be run.")
        if len(found) > 1:
            raise CannotImport("It trains twice, and a recipe is one run.", found[1][0].place)
        return found[0]

    def _length(self, call: PythonCall) -> tuple[str, int]:
        """The block of the config that holds the number of steps, and that number."""
        for word in reversed(call.arguments):
            text = known(with_defaults(word)) or ""
            if given := re.fullmatch(r"\+*(\w+)\.max_num_steps=([1-9][0-9]{0,14})", text):
                return given[1], int(given[2])
        if algorithm := _ALGORITHM.search(call.name):
            return algorithm[1], self._number("MAX_STEPS")
        raise CannotImport("It passes no ALGORITHM.max_num_steps.")

    def _params(
        self, step: ShellStep, call: PythonCall, algorithm: str, max_steps: int
    ) -> dict[str, Any]:
        if not commands.ends_at_the_root(self.trace.steps[: self.trace.steps.index(step)]):
            raise CannotImport("It trains from another folder than the checkout's root.")
        arguments, config = iter(call.arguments), None
        overrides: dict[str, Any] = {}
        for word in arguments:
            if (text := known(word) or "").split("=")[0] == "--config":
                config = text.partition("=")[2] or known(next(arguments, ()))
            else:
                overrides.update([values.override(word, max_steps)])
        if not config:
            raise CannotImport("The path of its config depends on the site.")
        fixed = fixed_overrides(algorithm, max_steps, 0, Path("{{ run_dir }}"))
        for key in [key for key in overrides if key.lstrip("+") in fixed]:
            value, name = overrides.pop(key), key.lstrip("+")
            if name.endswith(".seed") and type(value) is int:
                self.seed_override = value
            elif name.endswith(".seed") or value not in (fixed[name], "{{ max_steps }}"):
                self._omit(step, "The harness sets this for each run.", f"{key}={value}")
        if known(step.words[0]) is None:
            reason = "A variable names the interpreter. Its default is used: see params.python."
            self._omit(step, reason, step.source.split()[0])
        python = [] if call.python == ["uv", "run"] else call.python
        return {
            "python": [*map(values.as_template, python)],
            "entrypoint": values.as_template(call.script),
            "config": values.as_template(posixpath.normpath(config)),
            "algorithm": algorithm if algorithm != "grpo" else None,
            "overrides": overrides,
        }

    def _cluster(self, step: ShellStep, config: str, resources: dict[str, int]) -> dict[str, Any]:
        """The stack trains on all of `resources`, unless told that the config uses other."""
        try:
            cluster = self.configs.block(config, "cluster")
        except CannotImport as refusal:
            reason = "Its config cannot be read, so it is taken to train on all that it reserves."
            self._omit(step, reason, refusal.reason)
            return {}
        reserved = {"num_nodes": resources["nodes"], "gpus_per_node": resources["gpus"]}
        return {
            f"cluster.{key}": cluster[key]
            for key, count in reserved.items()
            if isinstance(cluster.get(key), int) and cluster[key] != count
        }

    def _env(self, step: ShellStep, max_steps: int) -> dict[str, str]:
        env = {}
        for name, word in step.env.items():
            if name in conventions.BOOKKEEPING:
                continue
            try:
                env[name] = values.recipe_text(with_defaults(word), max_steps)
            except CannotImport:
                reason = "A variable whose value depends on the site. Export it there."
                self._omit(step, reason, f"{name}={spelled(word)}")
        return env

    def _setup(self, steps: list[ShellStep]) -> list[list[str]]:
        for step in filter(commands.changes_the_shell, steps):
            self._omit(step, "A change to the trainer's own shell. Make it at the site, or in env.")
        return commands.bash_command(
            [step for step in steps if not commands.changes_the_shell(step)]
        )

    def _after_training(
        self, training: ShellStep, steps: list[ShellStep], max_steps: int
    ) -> dict[str, Any]:
        """Checks of the metrics and of the log become the recipe's. The other steps are run."""
        checks, others, other_file = [], [], None
        searches: dict[str, list[Any]] = {}
        for step in steps:
            call = python_call(step)
            judged = call.arguments[0] if call and call.name == _CHECKER and call.arguments else ()
            name = known(judged[1:]) if judged[:1] == (conventions.RUN_DIR,) else None
            if call and judged == conventions.METRICS_FILE:
                checks += self._checks(step, call.arguments[1:], max_steps)
            elif call and name and name.startswith("/") and other_file in (None, name[1:]):
                other_file = name[1:]
                checks += self._checks(step, call.arguments[1:], max_steps)
            elif search := commands.log_search(step):
                searches.setdefault(search[0], []).append(search[1])
            else:
                others.append(step)
        if not checks:
            self._omit(training, "The recipe has no check, so it cannot pass. Add one.", "")
        return {
            "after": commands.bash_command(others),
            "after_metrics": other_file and values.as_template(other_file),
            "checks": checks,
            "log_checks": searches,
        }

    def _checks(self, step: ShellStep, words: list[Word], max_steps: int) -> list[str]:
        checks, remaining = [], iter(words)
        for word in remaining:
            if (option := known(word) or "").startswith("--table-width"):
                if "=" not in option:
                    next(remaining, None)
                continue
            try:
                text = values.check_text(with_defaults(word), max_steps)
                parse(text, Schedule(max_steps))
                checks.append(text)
            except CannotImport as refusal:
                self._omit(step, f"A check that is not known in advance. {refusal.reason}")
            except CheckError as error:
                # One invalid recipe would stop its whole suite from starting.
                self._omit(step, f"An invalid check. {str(error).splitlines()[-1]}", text)
        return checks

    def _number(self, name: str, default: int | None = None) -> int:
        """As NeMo-RL's launcher does, this reads a wrapper's block rather than its base's."""
        for scope in self.trace.scopes:
            if name in scope.variables:
                number = whole_number(with_defaults(scope.value(name)))
                if number is None or number < 0:
                    raise CannotImport(f"{name} is not a whole number that can be worked out.")
                return number
        if default is None:
            raise CannotImport(f"It does not set {name}.")
        return default

    def _omit(self, step: ShellStep, reason: str, text: str | None = None) -> None:
        self.left_out.append(Omission(step.place, step.source if text is None else text, reason))
