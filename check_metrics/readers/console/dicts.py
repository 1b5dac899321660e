"""Printed dicts, and the steps of Hugging Face's, which hold none."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from check_metrics.readers.rows import Row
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
_BAR = re.compile(r"\| *+(\d{1,18})/(\d{1,18}) \[")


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


class TrainerDicts:
    """`{'loss': 0.5, 'epoch': 0.1}`. tqdm redraws its bar after each, with the step in it."""

    def __init__(self) -> None:
        self._rows: list[tuple[int, Row]] = []
        self._steps: list[int] = []
        self._total: str | None = None

    def add(self, line: int, row: Row) -> None:
        if number(row.get("epoch")) is not None:
            self._rows.append((line, row))

    def see_bar(self, text: str) -> None:
        waiting = len(self._rows) - len(self._steps)
        if waiting and (bar := _BAR.search(text)):
            # An evaluation has a bar of its own, with another total.
            self._total = self._total or bar[2]
            if bar[2] == self._total:
                self._steps += [int(bar[1])] * waiting

    def rows(self, notes: list[str]) -> Iterator[tuple[int, Row]]:
        if len(self._rows) < 2:
            return
        epochs = [float(row["epoch"]) for _, row in self._rows]
        steps = self._steps + self._steps[-1:] * (len(epochs) - len(self._steps))
        if not steps or not self._agree(steps, epochs):
            steps = self._counted(epochs)
            notes.append(
                "The printed dicts hold no step, and no progress bar gives one, so each training "
                "log counts as a step. That is right only with logging_steps=1."
            )
        for step, (line, row) in zip(steps, self._rows, strict=True):
            yield line, {**row, "step": step}

    def _agree(self, steps: list[int], epochs: list[float]) -> bool:
        """Buffered output arrives in bursts, beside bars that have moved on."""
        training = [
            (step, epoch)
            for step, epoch, (_, row) in zip(steps, epochs, self._rows, strict=True)
            if "loss" in row
        ]
        return all(
            later != earlier and (later - earlier) * (later_epoch - epoch) >= 0
            for (earlier, epoch), (later, later_epoch) in pairwise(training)
        )

    def _counted(self, epochs: list[float]) -> list[int]:
        """An epoch that goes back is a restart, and takes the count back with it."""
        standing: list[float] = []
        steps = []
        for epoch, (_, row) in zip(epochs, self._rows, strict=True):
            if "train_runtime" not in row and not any(name.startswith("eval_") for name in row):
                if standing and epoch < standing[-1]:
                    del standing[bisect_left(standing, epoch) :]
                standing.append(epoch)
            steps.append(len(standing))
        return steps
