"""Tells apart the commands of a script: the training, its checks, and everything else."""

import posixpath
import re
from dataclasses import dataclass

from harness.tools.importers.bash_words import Word, known, with_defaults
from harness.tools.importers.nemo_rl import conventions
from harness.tools.importers.nemo_rl.trace import Step

# These print, or do what the harness does for every run.
_NEEDLESS = {":", "cd", "echo", "exit_if_max_steps_reached", "set", "true"}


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


def python_call(step: Step) -> PythonCall | None:
    texts = [known(with_defaults(word)) or "" for word in step.words]
    if not texts or not re.fullmatch(r"uv|python[\d.]*", posixpath.basename(texts[0])):
        return None
    for index, text in enumerate(texts):
        if not text:
            return None
        if text.endswith(".py"):
            return PythonCall(texts[:index], posixpath.normpath(text), step.words[index + 1 :])
    return None


def is_needless(step: Step) -> bool:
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
    return known(program) in _NEEDLESS and not writes
