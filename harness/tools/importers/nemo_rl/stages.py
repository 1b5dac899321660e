"""What a script does before and after it trains, as `setup`, `after` and `log_checks`."""

import re
from collections.abc import Sequence

from harness.tools.importers.bash_words import known, with_defaults
from harness.tools.importers.nemo_rl import conventions
from harness.tools.importers.nemo_rl.commands import is_needless, python_call
from harness.tools.importers.nemo_rl.trace import Step
from harness.tools.importers.nemo_rl.values import as_template

# In `setup`, these would change a shell that ends before the trainer starts.
_CHANGES_THE_SHELL = re.compile(
    r"(^|[;&|(]|\b(then|do|else))\s*(export|unset|source|ulimit)\s", re.M
)
_OVERWRITES_THE_LOG = re.compile(r"""(\btee( -a)?|>>?) *"?\$\{?RUN_LOG\}?"?(?=\s|$)""")
_GREP_OPTIONS = re.compile(r"-[qEF]+|--")


def changes_the_shell(step: Step) -> bool:
    return bool(_CHANGES_THE_SHELL.search(step.source))


def bash_command(steps: Sequence[Step]) -> list[list[str]]:
    """One bash script of these steps as they were written, after the variables that they read."""
    needed = [step for step in steps if not is_needless(step)]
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


def log_search(step: Step) -> tuple[str, str | dict[str, str]] | None:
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


def ends_at_the_root(steps: Sequence[Step]) -> bool:
    previous = here = "."
    for step in filter(_is_cd, steps):
        target = known(step.words[1]) if len(step.words) == 2 else None
        previous, here = here, previous if target == "-" else target or "elsewhere"
    return here == "."


def _keeping_the_log(found: re.Match[str]) -> str:
    """A job's output is its log already."""
    return "cat" if found[1].startswith("tee") else ">>" + found[0].lstrip(">")


def _is_cd(step: Step) -> bool:
    return step.words[:1] == [("cd",)]


def _dumps(step: Step) -> bool:
    call = python_call(step)
    return call is not None and call.name == "json_dump_tb_logs.py"
