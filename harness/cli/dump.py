"""`converge dump`: any source of metrics, as a JSON history."""

import json
import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from check_metrics import ConvergeError, History, SourceError
from check_metrics.errors import did_you_mean
from check_metrics.pace import Pace, commonest
from check_metrics.readers import FORMATS, record
from check_metrics.readers.recorder import printable


def dump(
    source: Annotated[str, typer.Argument(help="A file or a folder of logs.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", "--output_path", help="Write the JSON to this file."),
    ] = None,
    summary: Annotated[
        bool, typer.Option("--summary", help="Print each metric's step range in place of the JSON.")
    ] = False,
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of {', '.join(FORMATS)}.")
    ] = None,
    step_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="The column or key that counts steps.")
    ] = None,
    pattern: Annotated[
        list[str] | None,
        typer.Option(metavar="REGEX", help="A console log's metric lines, with named groups."),
    ] = None,
    error_on_conflicts: Annotated[
        bool, typer.Option("--error-on-conflicts", help="Refuse two values at one step.")
    ] = False,
    require_tag_prefix: Annotated[
        str | None,
        typer.Option(metavar="PREFIX", help="Require a tag, of any kind, that starts so."),
    ] = None,
) -> None:
    """Print the metrics in a trainer's logs as a JSON history."""
    logged = record(source, format=format, step_key=step_key, patterns=pattern or ())
    if error_on_conflicts and (conflict := logged.first_conflict()):
        raise SourceError(
            f"Conflict in {source}: {conflict}. Without --error-on-conflicts the later one wins."
        )
    if require_tag_prefix is not None:
        _require_prefix(require_tag_prefix, logged.names(), source)
    history = logged.history()
    for note in history.notes:
        print(f"Note: {note}", file=sys.stderr)
    if not history:
        print(f"Note: {printable(source)} holds no metrics.", file=sys.stderr)
    if output is not None:
        _write(output, _as_json(history), Path(source))
    if summary:
        print(_summary(history))
    elif output is None:
        print(_as_json(history))


def _require_prefix(prefix: str, names: list[str], source: str) -> None:
    if not any(name.startswith(prefix) for name in names):
        raise SourceError(
            f"No tag starts with {prefix!r} in {source}.{did_you_mean(prefix, names)}"
        )


def _as_json(history: History) -> str:
    """One metric a line: easy to grep, and unlike `indent=` it keeps json's fast encoder."""
    metrics = sorted(history.to_dict().items())
    lines = ",".join(f"\n  {json.dumps(name)}: {json.dumps(logged)}" for name, logged in metrics)
    return f"{{{lines}\n}}"


def _write(output: Path, text: str, source: Path) -> None:
    try:
        if output.exists() and output.samefile(source):
            raise ConvergeError(f"{output} is the source itself. Write to another file.")
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise ConvergeError(f"Cannot write {output}: {error.strerror}.") from None


def _summary(history: History) -> str:
    """Plain text, so that a name is never wrapped and can be copied into a check."""
    rows = [("metric", "points", "steps", "every", "last", "min", "max", "non-finite")]
    rows += [(printable(name), *_describe(history[name])) for name in sorted(history)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    )


def _describe(logged: dict[int, float] | float) -> tuple[str, str, str, str, str, str, str]:
    if not isinstance(logged, dict):
        return "1", "-", "-", f"{logged:.6g}", "-", "-", ""
    if not logged:
        return "0", "-", "-", "-", "-", "-", ""
    first, last = next(iter(logged)), next(reversed(logged))
    pace = Pace(logged)
    every = "irregular" if pace.is_irregular else str(commonest(pace.gaps))
    finite = [value for value in logged.values() if math.isfinite(value)]
    return (
        str(len(logged)),
        f"{first}..{last}" if pace.gaps else str(first),
        every if pace.gaps else "-",
        f"{logged[last]:.6g}",
        f"{min(finite):.6g}" if finite else "-",
        f"{max(finite):.6g}" if finite else "-",
        str(len(logged) - len(finite) or ""),
    )
