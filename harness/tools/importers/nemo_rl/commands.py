"""A script's commands: the training, and the others as `setup`, `after` and `log_checks`."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.tools.importers.bash_words import Word, known, with_defaults
from harness.tools.importers.nemo_rl import conventions
from harness.tools.importers.nemo_rl.trace import ShellStep
from harness.tools.importers.nemo_rl.values import as_template

# These print, or do what the harness does for every run.
_DONE_BY_THE_HARNESS = {":", "cd", "echo", "exit_if_max_steps_reached", "set", "true"}
# In `setup`, these would change a shell that ends before the trainer starts.
_CHANGES_THE_SHELL = re.compile(
    r"(^|[;&|(]|\b(then|do|else))\s*(export|unset|source|ulimit)\s", re.M
)
_OVERWRITES_THE_LOG = re.compile(r"""(\btee( -a)?|>>?) *"?\$\{?RUN_LOG\}?"?(?=\s|$)""")
_GREP_OPTIONS = re.compile(r"-[qEF]+|--")


@dataclass(frozen=True)
class PythonCall:
    python: list[str]
    script: str
    arguments: list[Word]

    @property
    def name(self) -> str:
        return posixpath.basename(self.script)

    @property
    def trains(self) -> bool:
        takes_config = any(str(word[0]).split("=")[0] == "--config" for word in self.arguments)
        return takes_config and self.name.startswith("run_") and self.name != "run_eval.py"


def python_call(step: ShellStep) -> PythonCall | None:
    texts = [known(with_defaults(word)) or "" for word in step.words]
    if not texts or not re.fullmatch(r"uv|python[\d.]*", posixpath.basename(texts[0])):
        return None
    for index, text in enumerate(texts):
        if not text:
            return None
        if text.endswith(".py"):
            return PythonCall(texts[:index], posixpath.normpath(text), step.words[index + 1 :])
    return None


def is_done_by_the_harness(step: ShellStep) -> bool:
    if call := python_call(step):
        usual = [conventions.LOG_FOLDER, ("--output_path",), conventions.METRICS_FILE]
        return call.name == "json_dump_tb_logs.py" and call.arguments == usual
    program, *arguments = step.words or [()]
    paths = [word for word in arguments if not str(word[0]).startswith("-")]
    if known(program) == "rm":
        return paths == [conventions.CHECKPOINT_FOLDER]
    if known(program) == "mkdir":
        usual = [(conventions.RUN_DIR,), conventions.LOG_FOLDER, conventions.CHECKPOINT_FOLDER]
        return all(path in usual for path in paths)
    writes = re.search(r"\||>(?!&)", step.statement.removeprefix(step.source))
    return known(program) in _DONE_BY_THE_HARNESS and not writes


def changes_the_shell(step: ShellStep) -> bool:
    return bool(_CHANGES_THE_SHELL.search(step.source))


def bash_command(steps: Sequence[ShellStep]) -> list[list[str]]:
    """One bash script of these steps as they were written, after the variables that they read."""
    needed = [step for step in steps if not is_done_by_the_harness(step)]
    reads_dump = any("JSON_METRICS" in dict(s.definitions) for s in needed if not _dumps(s))
    moves = any(_is_cd(step) and step.words[1:] != [(".",)] for step in steps)
    kept = [s for s in steps if s in needed or (moves and _is_cd(s)) or (reads_dump and _dumps(s))]
    if not needed:
        return []
    lines, defined = list[str](), dict[str, str]()
    for step in kept:
        for name, definition in step.definitions:
            if defined.get(name) != definition:
                defined[name] = definition
                # The checkout's root must be noted before any cd.
                lines.insert(0 if name == "PROJECT_ROOT" else len(lines), definition)
        lines.append(_OVERWRITES_THE_LOG.sub(_keeping_the_log, step.statement))
    return [["bash", "-c", as_template("\n".join(["set -euo pipefail", *lines, ""]))]]


def log_search(step: ShellStep) -> tuple[str, str | dict[str, str]] | None:
    """The key under `log_checks` and the entry, if the step is a plain search of the run's log."""
    key, words = "must_appear", step.words
    if step.stops_if is not None:
        key, words = "must_not_appear" if step.stops_if.holds else key, step.stops_if.words
    if conventions.RUN_LOG not in words[2:]:
        return None
    at = words.index(conventions.RUN_LOG, 2)
    program, *options, pattern = (known(with_defaults(word)) for word in words[:at])
    if program == "assert_not_grep" and not options and step.stops_if is None:
        key = "must_not_appear"
    elif program != "grep" or words[at + 1 :]:
        return None
    if not pattern or not all(_GREP_OPTIONS.fullmatch(option or "") for option in options):
        return None
    flags = "".join(map(str, options))
    special = r"[.*\[\]^$\\+?(){}|]" if "E" in flags else r"[.*\[\]^$\\]"
    if "\n" in pattern or conventions.RUN_DIR in words[at - 1]:
        return None
    if "F" in flags or not re.search(special, pattern):
        return key, as_template(pattern)
    if "\\" in pattern or "[:" in pattern:
        return None  # grep and Python read these differently, so grep itself is run.
    return key, {"regex": pattern if "E" in flags else re.sub(r"[+?(){}|]", r"\\\g<0>", pattern)}


def ends_at_the_root(steps: Sequence[ShellStep]) -> bool:
    previous = here = "."
    for step in filter(_is_cd, steps):
        target = known(step.words[1]) if len(step.words) == 2 else None
        previous, here = here, previous if target == "-" else target or "elsewhere"
    return here == "."


def _keeping_the_log(found: re.Match[str]) -> str:
    """A job's output is its log already."""
    return "cat" if found[1].startswith("tee") else ">>" + found[0].lstrip(">")


def _is_cd(step: ShellStep) -> bool:
    return step.words[:1] == [("cd",)]


def _dumps(step: ShellStep) -> bool:
    call = python_call(step)
    return call is not None and call.name == "json_dump_tb_logs.py"
