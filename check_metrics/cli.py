"""The `check-metrics` command.

It must start as fast as a script does. So it uses argparse and not Typer or Rich, and what a JSON
history and fixed checks do not need is imported where it is used.
"""

import argparse
import json
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from check_metrics.baseline import DEFAULT_FALSE_ALARM
from check_metrics.errors import CheckError
from check_metrics.exits import exit_status_of
from check_metrics.judge import check
from check_metrics.readers import FORMATS, load
from check_metrics.terminal import tolerate_any_locale, write_verdict
from check_metrics.verdict import EXIT_CODES

MIN_TABLE_WIDTH, MAX_TABLE_WIDTH = 1, 10_000
_EPILOG = """\
example:
  check-metrics logs/ 'mean(data["train/reward"], last=20) > 0.9' --max-steps 200

exit status: 0 pass, 1 fail, 2 invalid call, 3 incomplete, 4 suspect"""


def main(argv: Sequence[str] | None = None) -> int:
    tolerate_any_locale()
    options = _parser().parse_intermixed_args(argv)
    return exit_status_of("check-metrics", partial(_judge, options))


def _judge(options: argparse.Namespace) -> int:
    read = partial(load, format=options.format, step_key=options.step_key, patterns=options.pattern)
    controls = dict(options.control)
    _require_distinct([options.history, *options.baseline, *options.rerun, *controls.values()])
    verdict = check(
        read(options.history),
        options.checks,
        max_steps=options.max_steps,
        first_step=options.first_step,
        baseline=[path if _is_pinned(path) else read(path) for path in options.baseline],
        reruns=[read(path) for path in options.rerun],
        false_alarm=options.false_alarm,
        progress=options.progress,
        final_steps=dict(options.final_step),
        controls={name: read(path) for name, path in controls.items()},
    )
    if options.json:
        print(json.dumps(verdict.to_dict(), indent=2))
    else:
        write_verdict(verdict, options.table_width)
    return EXIT_CODES[verdict.status]


def _is_pinned(path: Path) -> bool:
    from check_metrics.baseline.file import is_baseline_file

    return is_baseline_file(path)


def _require_distinct(paths: list[Path]) -> None:
    # One run counted twice would pass for evidence that it is not.
    for path, count in Counter(path.resolve() for path in paths).items():
        if count > 1:
            raise CheckError(f"{path} is given {count} times. Give each run once.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="check-metrics",
        description="Judge a training run's metric history.",
        epilog=_EPILOG,
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=100),
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("history", type=Path, metavar="HISTORY", help="a metrics file or a log folder")
    add("checks", metavar="CHECK", nargs="+", help="a comparison that must hold")
    add("--max-steps", type=int, metavar="N", help="how many steps the run must have trained")
    add("--first-step", type=int, metavar="N", default=1, help="its first training step (1)")
    paths: dict[str, Any] = {"type": Path, "metavar": "PATH", "action": "append", "default": []}
    add("--baseline", **paths, help="a healthy run with another seed, or a baseline file")
    add("--rerun", **paths, help="a fresh seed of the judged run")
    add(
        "--control",
        type=_name_and_path,
        metavar="NAME=PATH",
        action="append",
        default=[],
        help="a run with the same seed, for matches_control",
    )
    add(
        "--false-alarm",
        type=float,
        metavar="P",
        default=DEFAULT_FALSE_ALARM,
        help="how often baseline checks may fail a healthy run (%(default)s)",
    )
    add("--progress", metavar="METRIC", help="the metric that counts steps, if no checked one does")
    add(
        "--final-step",
        type=_prefix_and_step,
        metavar="PREFIX=N",
        action="append",
        default=[],
        help="the final step of metrics on another step axis",
    )
    add("--format", metavar="NAME", help=f"the source's format: {', '.join(FORMATS)}")
    add("--step-key", metavar="KEY", help="the column or key that holds the step")
    add(
        "--pattern",
        metavar="REGEX",
        action="append",
        default=[],
        help=r"a console log's metric lines, as in 'step (?P<step>\d+) loss (?P<loss>\S+)'",
    )
    add("--table-width", type=_width, metavar="N", help="the table's width in characters")
    add("--json", action="store_true", help="print the verdict as JSON")
    return parser


def _prefix_and_step(text: str) -> tuple[str, int]:
    prefix, equals, step = text.rpartition("=")
    if not equals or not step.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not like train/=399")
    return prefix, int(step)


def _name_and_path(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not path:
        raise argparse.ArgumentTypeError(f"{text!r} is not like resumed=logs/resumed")
    return name, Path(path)


def _width(text: str) -> int:
    if not text.isdecimal() or not MIN_TABLE_WIDTH <= int(text) <= MAX_TABLE_WIDTH:
        raise argparse.ArgumentTypeError(f"give {MIN_TABLE_WIDTH} to {MAX_TABLE_WIDTH} characters")
    return int(text)
