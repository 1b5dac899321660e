"""Collects points in the order they were logged. Every reader writes to a Recorder."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from itertools import accumulate, chain, islice
from operator import ne
from pathlib import Path

from check_metrics.errors import SourceError
from check_metrics.history import CutRecord, History, Series
from check_metrics.readers.track import Purge, Track
from check_metrics.readers.values import same

MAX_NOTES = 10


class Doubt(IntEnum):
    """How unsure it is that a file is a run's log of metrics."""

    NONE = 0
    LOOSE_SHAPE = 1
    NO_STEPS = 2


class Recorder:
    def __init__(self, step_key: str | None = None, patterns: Sequence[str] = ()) -> None:
        self.step_key, self.patterns = step_key, patterns
        # Of several files in a folder, the one with the least doubt is read.
        self.doubt = Doubt.NONE
        # Why these points must not stand for the file. It is raised only if the file is chosen.
        self.refusal: str | None = None
        self.unproven_ending: str | None = None
        self.counts_log_calls = False
        self.tracks: defaultdict[str, Track] = defaultdict(Track)
        # Metrics from sources that hold one value a step, in which nothing can have restarted.
        self.settled: dict[str, Series | float] = {}
        # The names of text, images and the like.
        self.passed_over: set[str] = set()
        # Metrics that were logged apart from the others, so another's restart does not cut them.
        self.apart: set[str] = set()
        self.notes: list[str] = []
        self.problems: list[str] = []
        self.cut_records: list[CutRecord] = []
        # The file that was read, where a folder offered a choice.
        self.origin = ""
        # The rows at which a new file began, and those at which a writer asked for a purge.
        self.file_starts = array("q")
        self.purges: list[Purge] = []
        self._row = 0
        self._step: int | None = None

    def add(self, step: int, values: Iterable[tuple[str, float]]) -> None:
        if step != self._step:
            self._row += 1
            self._step = step
        row, tracks = self._row, self.tracks
        for name, value in values:
            track = tracks[name]
            track.rows.append(row)
            track.steps.append(step)
            track.values.append(value)

    def add_columns(self, steps: "array[int]", columns: "Mapping[str, array[float]]") -> None:
        """`add` for many rows that all hold the same metrics."""
        changes = map(ne, steps, chain([self._step], steps))
        rows = array("q", islice(accumulate(changes, initial=self._row), 1, None))
        self._row, self._step = rows[-1], steps[-1]
        for name, values in columns.items():
            track = self.tracks[name]
            track.rows += rows
            track.steps += steps
            track.values += values

    def start_file(self) -> None:
        self._step = None
        # The new launch redoes any record that the last one left half written.
        self.cut_records.clear()
        self.file_starts.append(self._row + 1)

    def cut_off(
        self,
        path: Path,
        where: str,
        step: int | None = None,
        values: Mapping[str, float | None] | None = None,
        may_be_whole: bool = False,
    ) -> None:
        """Notes a record that is left out, with what can be read of it."""
        self.notes.append(f"{path.name} ends in a cut-off record at {where}, which was left out.")
        record = printable(f"The record at {where} of {path.name}")
        self.cut_records.append(CutRecord(record, step, values or {}, may_be_whole))

    def note_unused_step_key(self, source: str) -> None:
        if self.step_key is not None:
            self.notes.append(f"{source} carry their own steps, so the step key was not used.")

    def has_series(self) -> bool:
        return bool(self.tracks) or any(isinstance(m, dict) for m in self.settled.values())

    def longest_track(self) -> int:
        return max((len(track.steps) for track in self.tracks.values()), default=0)

    def names(self) -> list[str]:
        """Everything that was logged, whether or not it is a number."""
        return sorted({*self.tracks, *self.settled, *self.passed_over})

    def first_conflict(self) -> str | None:
        """Describes a step at which some metric was logged with two different values."""
        for name, track in self.tracks.items():
            seen: Series = {}
            for step, value in zip(track.steps, track.values, strict=True):
                if not same(seen.setdefault(step, value), value):
                    return f"{name!r} is both {seen[step]!r} and {value!r} at step {step}"
        return None

    def history(self) -> History:
        if self.refusal:
            raise SourceError(self.refusal)
        metrics, notes = dict(self.settled), self.notes
        if self.tracks:
            from check_metrics.readers.restarts import settle

            series, decisions = settle(self.tracks, self.file_starts, self.purges, self.apart)
            metrics, notes = metrics | series, notes + decisions
        notes = list(dict.fromkeys(notes))
        if garbled := next((name for name in metrics if "\ufffd" in name), None):
            notes.insert(0, f"The name {garbled!r} is not UTF-8. Save the file as UTF-8.")
        if len(notes) > MAX_NOTES:
            notes[MAX_NOTES - 1 :] = [f"{len(notes) - MAX_NOTES + 1} more notes are left out."]
        history = History._from_clean(metrics, map(printable, notes))
        history.problems = tuple(map(printable, self.problems))
        history.cut_records = tuple(self.cut_records)
        history.counts_log_calls = self.counts_log_calls
        history.unproven_ending = self.unproven_ending
        return history


def printable(text: str) -> str:
    """Outside text as one line, which cannot drive a terminal or break out of a comment."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
