"""Finds what differs between two prepared trees, and which of it needs a test."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from harness.recipe.tree import TreeCopy
from harness.runs.diff import Diff, Edit
from harness.runs.file_kinds import is_build_source, is_doc_or_test, is_package_list
from harness.tools.compare.python_edits import PythonSource, edits_between, parsed

_WHOLE_FILE = (1,)  # stands for a file that has no line to show
_MAX_COMPARED_LINES = 20_000
_MAX_FURTHER_FILES = 8  # Each must be parsed, and followed as it runs.
_HASH_COMMENTS = re.compile(
    r".*\.(ya?ml|toml|cfg|ini|conf|sh|bash|sbatch|mk|cmake|pyx|env)|Makefile|Dockerfile.*"
)


def diff_between(base: TreeCopy, head: TreeCopy, needs_no_test: Callable[[str], bool]) -> Diff:
    names = {
        name
        for name in base.files.keys() | head.files.keys()
        if base.files.get(name) != head.files.get(name)
        # An empty file that is new is often where the call's own output goes.
        and (name in base.files or name.endswith(".py") or _content(head, name))
    }
    code: dict[str, tuple[Edit, ...]] = {}
    data: dict[str, tuple[int, ...]] = {}
    sources: dict[str, PythonSource | None] = {}
    package_lists = []
    gone = names - head.files.keys()
    by_digest = {base.files[name]: name for name in gone}
    by_file_name = {PurePosixPath(name).name: name for name in gone}
    for name in sorted(name for name in names if not (is_doc_or_test(name) or needs_no_test(name))):
        old, new = _content(base, name), _content(head, name)
        if is_package_list(name):
            package_lists += [name] * (_packages_in(name, old) != _packages_in(name, new))
        elif name in gone:  # Had the run needed a module that is gone, it would have crashed.
            data |= {} if _is_python(name, old) else {name: _WHOLE_FILE}
        elif _is_python(name, new) and (after := parsed(new)):
            was = name
            if name not in base.files:  # It may have moved.
                namesake = by_file_name.get(PurePosixPath(name).name, name)
                was = by_digest.get(head.files[name], namesake)
            code[name] = tuple(edits_between(parsed(_content(base, was)), after, was))
            sources[name] = after
        else:
            data[name] = _changed_lines(name, old, new)
    uses = _uses({edit.name for edits in code.values() for edit in edits} - {""}, head, sources)
    return Diff(
        frozenset(names),
        {
            name: tuple(replace(edit, uses=uses.get(edit.name, ())) for edit in edits)
            for name, edits in code.items()
            if edits
        },
        {name: lines for name, lines in data.items() if lines},
        tuple(package_lists),
    )


def _uses(
    names: set[str], head: TreeCopy, sources: dict[str, PythonSource | None]
) -> dict[str, tuple[tuple[str, Edit], ...]]:
    """The code that reads each name. One that too many files hold is left out."""
    holders: dict[str, list[str]] = {name: [] for name in sorted(names)}
    for file in head.files if names else ():
        if file.endswith(".py") and not is_doc_or_test(file):
            text = _content(head, file).decode(errors="replace")
            for name in (name for name in names if name in text):
                holders[name] += [file] * bool(re.search(rf"{name}\b(?<!\w{name})", text))
    uses, most = {}, len(sources) + _MAX_FURTHER_FILES
    for name, files in sorted(holders.items(), key=lambda item: len(item[1])):
        if len({*sources, *files}) <= most:
            sources |= {file: parsed(_content(head, file)) for file in files if file not in sources}
            found = ((file, source) for file in sorted(files) if (source := sources[file]))
            uses[name] = tuple((file, use) for file, one in found for use in one.uses_of(name))
    return uses


def _content(tree: TreeCopy, name: str) -> bytes:
    """A link, or a file that is too large to have been copied, reads as binary."""
    if name not in tree.files:
        return b""
    path = tree.copy / name
    return path.read_bytes() if path.is_file() and not path.is_symlink() else b"\0"


def _is_python(name: str, content: bytes) -> bool:
    is_script = content.startswith(b"#!") and b"python" in content.partition(b"\n")[0]
    return name.endswith(".py") or is_script


def _changed_lines(name: str, old: bytes, new: bytes) -> tuple[int, ...]:
    before, after = _lines_with_meaning(name, old), _lines_with_meaning(name, new)
    if b"\0" in old + new or len(before) + len(after) > _MAX_COMPARED_LINES:
        return _WHOLE_FILE
    numbers, changed = list(after), set[int]()
    matcher = SequenceMatcher(None, list(before.values()), list(after.values()))
    for tag, _, _, first, last in matcher.get_opcodes():
        if tag != "equal":
            changed.update(numbers[first:last] or numbers[:first][-1:] or _WHOLE_FILE)
    return tuple(sorted(changed))


def _lines_with_meaning(name: str, content: bytes) -> dict[int, bytes]:
    """By their numbers. Where the kind of file has comments, those are left out."""
    lines = dict(enumerate(content.splitlines(), 1))
    if _HASH_COMMENTS.fullmatch(PurePosixPath(name).name) or is_package_list(name):
        comment = rb"\s*(?:^|\s)#(?!!|SBATCH)[^'\"]*$|^\s*#(?!!|SBATCH).*"
    elif is_build_source(name):
        comment = rb"\s*//[^'\"]*$|^\s*//.*|^\s*/\*((?!\*/).)*\*/\s*$"
    else:
        return lines
    bare = {number: re.sub(comment, b"", line).rstrip() for number, line in lines.items()}
    return {number: line for number, line in bare.items() if line}


def _packages_in(name: str, content: bytes) -> object:
    """Most of a pyproject.toml is the settings of tools, which no training run reads."""
    if PurePosixPath(name).name != "pyproject.toml":
        return sorted(_lines_with_meaning(name, content).values())
    try:
        document = tomllib.loads(content.decode())
    except ValueError:
        return content
    project, tools = document.get("project", {}), document.get("tool", {})
    declared = [project.get(key) for key in ("dependencies", "optional-dependencies")]
    return [*declared, tools.get("uv"), tools.get("poetry", {}).get("dependencies")]
