"""Printed dicts, and the steps of Hugging Face's, which hold none."""

import re
from bisect import bisect_left
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from check_metrics.readers.console.lines import lines_with
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.values import number

Items = dict[str, str]


def _repr_pattern(depth: int) -> str:
    """A Python repr, up to the comma or bracket that ends it."""
    quoted = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
    inner = ""
    for _ in range(depth):
        inner = rf"""|[(\[{{](?:[^()\[\]{{}}'"]++|{quoted}{inner})*+[)\]}}]"""
    return rf"""(?:[^,()\[\]{{}}'"]++|{quoted}{inner})++"""


_ITEM = re.compile(rf"""\s*+(?:'([^']*+)'|"([^"]*+)"|\d++): ?({_repr_pattern(6)})([,}}])""")
_OPENING = re.compile(r"\{(?=['\"])")
_BAR = re.compile(r"\| *+(\d{1,18})/(\d{1,18}) \[")


class _Log(NamedTuple):
    epoch: float
    items: Items

    @property
    def is_training(self) -> bool:
        return not any(name.startswith(("eval_", "train_runtime")) for name in self.items)


def dict_items(text: str, position: int = 0) -> tuple[Items, bool]:
    """The items that follow a dict's opening brace, and whether it was closed."""
    items: Items = {}
    while item := _ITEM.match(text, position):
        if name := item[1] or item[2]:
            items[name] = item[3]
        if item[4] == "}":
            return items, True
        position = item.end()
    return items, False


def printed_dict(text: str) -> tuple[int, Items, bool] | None:
    """Where a line's dict starts, its values without their quotes, and whether it was closed."""
    if "{" not in text or not (brace := _OPENING.search(text)):
        return None
    items, is_closed = dict_items(text, brace.end())
    return brace.start(), {name: text.strip("'\" ") for name, text in items.items()}, is_closed


def read_trainer_dicts(path: Path, recorder: Recorder) -> None:
    """`{'loss': 0.5, 'epoch': 0.1}`. tqdm redraws its bar after each, with the step in it."""
    logs: list[_Log] = []
    steps: list[int] = []
    total = None
    for line in lines_with(path, (b"'epoch'", b"%|")):
        if len(steps) < len(logs) and (bar := _BAR.search(line.text)):
            # An evaluation has a bar of its own, with another total.
            total = total or bar[2]
            steps += [int(bar[1])] * (len(logs) - len(steps)) * (bar[2] == total)
        _, items, is_closed = printed_dict(line.text) or (0, {}, False)
        if is_closed and (epoch := number(items.get("epoch"))) is not None:
            logs.append(_Log(epoch, items))
    if len(logs) < 2:
        return
    steps += steps[-1:] * (len(logs) - len(steps))
    if not steps or not _agree(steps, logs):
        steps = _counted(logs)
        recorder.notes.append(
            "The printed dicts hold no step, and no progress bar gives one, so each training "
            "log counts as a step. That is right only with logging_steps=1."
        )
    for step, log in zip(steps, logs, strict=True):
        values = ((name, number(text)) for name, text in log.items.items())
        recorder.add(step, [(name, value) for name, value in values if value is not None])


def _agree(steps: list[int], logs: list[_Log]) -> bool:
    """Buffered output arrives in bursts, beside bars that have moved on."""
    training = [(step, log.epoch) for step, log in zip(steps, logs, strict=True) if log.is_training]
    return all(
        later != earlier and (later - earlier) * (later_epoch - epoch) >= 0
        for (earlier, epoch), (later, later_epoch) in pairwise(training)
    )


def _counted(logs: list[_Log]) -> list[int]:
    """An epoch that goes back is a restart, and takes the count back with it."""
    standing: list[float] = []
    steps = []
    for log in logs:
        if log.is_training:
            if standing and log.epoch < standing[-1]:
                del standing[bisect_left(standing, log.epoch) :]
            standing.append(log.epoch)
        steps.append(len(standing))
    return steps
