"""Writes the recipes and the report of an import. No file is ever replaced."""

import io
from collections import defaultdict
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import LiteralScalarString

from check_metrics.readers.recorder import printable
from harness.tools.importers.outcome import ImportedRecipe, ImporterError, ImportOutcome, Omission

REPORT_FILE = "import-report.txt"
_QUOTED_LENGTH = 120


def write_outcome(outcome: ImportOutcome, folder: Path) -> None:
    texts = {folder / recipe.file: recipe_text(recipe) for recipe in outcome.recipes}
    texts[folder / REPORT_FILE] = report_text(outcome)
    files = {path: text.encode(errors="backslashreplace") for path, text in texts.items()}
    try:
        present = [path for path in files if path.exists() or path.is_symlink()]
        if clashes := [p for p in present if not p.is_file() or p.read_bytes() != files[p]]:
            others = f" So do {len(clashes) - 1} more." if len(clashes) > 1 else ""
            raise ImporterError(
                f"{clashes[0]} exists, and differs from what would be written.{others} "
                "Nothing was written. Give a new --out, and compare the two folders."
            )
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path in files.keys() - present:
            with path.open("xb") as file:
                file.write(files[path])
    except OSError as error:
        raise ImporterError(
            f"{error.filename or folder} cannot be written: {error.strerror}. Give another --out."
        ) from None


def recipe_text(recipe: ImportedRecipe) -> str:
    comments = [f"Imported from {recipe.script}"]
    for reason, omissions in _by_reason(recipe.left_out).items():
        comments += [f"Left out: {reason}", *(f"  {_quoted(o, recipe.script)}" for o in omissions)]
    document = CommentedMap(recipe.keys)
    document["suites"] = CommentedSeq(document["suites"])
    document["resources"] = CommentedMap(document["resources"])
    for short in ("suites", "resources"):
        document[short].fa.set_flow_style()
    for stage in recipe.keys.keys() & {"setup", "after"}:
        [[*words, script]] = document[stage]
        # A block cannot hold control characters.
        is_plain = script.replace("\n", "").replace("\t", "").isprintable()
        document[stage] = [*words, LiteralScalarString(script) if is_plain else script]
    yaml, text = YAML(), io.StringIO()
    yaml.width = 10_000
    yaml.indent(sequence=4, offset=2)
    yaml.dump(document, text)
    return "".join(f"# {printable(comment)}\n" for comment in comments) + text.getvalue()


def report_text(outcome: ImportOutcome) -> str:
    partial = sum(bool(recipe.left_out) for recipe in outcome.recipes)
    scripts = len(outcome.recipes) + len(outcome.skipped)
    lines = [
        f"Imported {len(outcome.recipes)} of {scripts} scripts, {partial} with parts left out."
    ]
    if outcome.skipped:
        lines += ["", "Not imported:"]
    for skipped in outcome.skipped:
        suites = f" (in {', '.join(skipped.suites)})" if skipped.suites else ""
        lines += [f"  {skipped.script}{suites}", f"    {skipped.reason}"]
    left_out = [omission for recipe in outcome.recipes for omission in recipe.left_out]
    for reason, omissions in _by_reason(left_out + outcome.stray).items():
        lines += ["", f"Left out: {reason}"]
        # A line of a shared file is left out of many recipes, each of which says so.
        for omission in dict.fromkeys(omissions):
            times = omissions.count(omission)
            lines.append(f"  {_quoted(omission)}" + f" (in {times} recipes)" * (times > 1))
    lines += ["", "In every recipe:", *(f"  {difference}" for difference in outcome.differences)]
    return "".join(f"{printable(line)}\n" for line in lines)


def _by_reason(omissions: list[Omission]) -> dict[str, list[Omission]]:
    groups = defaultdict(list)
    for omission in omissions:
        groups[omission.reason].append(omission)
    return groups


def _quoted(omission: Omission, script: str | None = None) -> str:
    text = " ".join(omission.text.replace("\\\n", "").split())
    if len(text) > _QUOTED_LENGTH:
        text = text[:_QUOTED_LENGTH] + " ..."
    place = omission.place.replace(f"{script}:", "line ") if script else omission.place
    return f"{place}: {text}" if text else place
