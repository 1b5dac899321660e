"""Reads the probe's samples, and joins them over the ranks and launches of a run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness.runs.tensors import Draws, Floats, ModuleCall, Samples, Tensors

Record = dict[str, Any]
_TABLES = ("before", "after", "raw", "applied")


class _Row(NamedTuple):
    """One parameter at one step."""

    record: Record
    place: int  # among the record's parameters
    before: Floats
    after: Floats
    raw: Floats
    applied: Floats
    norm: float


@dataclass
class _Stint:
    """The steps that one parameter took in one process."""

    process: Record
    rank: int
    about: Record
    rows: list[_Row] = field(default_factory=list)

    @property
    def has_moved(self) -> bool:
        return not np.array_equal(self.rows[0].before, self.rows[-1].after)

    def follows(self, earlier: "_Stint") -> bool:
        """Whether it replaced the other, in the same process or in a later launch."""
        ended: float = earlier.rows[-1].record["time"]
        if self.about["shape"] != earlier.about["shape"]:
            return False
        if self.process is earlier.process:
            is_rebuilt = self.about["name"] and self.rows[0].record["time"] > ended
            return bool(
                is_rebuilt or (self.rows[0].record["time"] > ended and self.resumes(earlier))
            )
        is_relaunched = self.process["launch"] != earlier.process["launch"]
        return bool(is_relaunched and self.process["started"] >= ended)

    def resumes(self, earlier: "_Stint") -> int:
        """How many of the other's steps led to the weights that this one began with, or 0."""
        start, rows = self.rows[0].before, earlier.rows
        return next(
            (n for n in range(len(rows), 0, -1) if np.array_equal(rows[n - 1].after, start)), 0
        )

    def continue_with(self, later: "_Stint", others_resume_at: int) -> None:
        """A launch that went back to a checkpoint or to the start replaces the later steps.

        A parameter that was not restored still resumes where the others of its launch do.
        """
        is_relaunched = later.process is not self.process
        if kept := (later.resumes(self) if self.has_moved else 0) or others_resume_at:
            del self.rows[kept:]
        elif is_relaunched and np.array_equal(later.rows[0].before, self.rows[0].before):
            self.rows.clear()
        self.rows += later.rows
        self.process = later.process


class _Files:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._contents: dict[str, bytes] = {}

    def vector(self, place: Sequence[Any]) -> Floats:
        """Raises OSError or ValueError if the file was lost or cut short."""
        name, offset, length, width = place
        if name not in self._contents:
            self._contents[name] = (self._folder / Path(name).name).read_bytes()
        return np.frombuffer(self._contents[name], f"<f{width}", length, offset)


def read_tensors(folder: Path, processes: Iterable[Sequence[Record]]) -> Tensors:
    """Takes the probe's folder, and each process's records with its header first."""
    files, stints = _Files(folder), list[_Stint]()
    in_model: dict[str, bool] = {}
    calls: dict[int, list[ModuleCall]] = {}
    layouts: dict[int, int] = {}
    for header, *records in sorted(processes, key=lambda records: records[0]["started"]):
        own: dict[int, _Stint] = {}
        for record in records:
            if "parameters" in record:
                own |= {
                    p["number"]: _Stint(header, record["rank"], p) for p in record["parameters"]
                }
                in_model |= record["siblings"]
            elif "stepped" in record:
                _add_step(record, own, files)
            elif "module_calls" in record and record["rank"] not in calls:
                calls[record["rank"]] = list(_module_calls(record, files))
                layouts[record["rank"]] = record["layout"]
        stints += [stint for stint in own.values() if stint.rows]
    named = _named(stints)
    tokens: dict[int, tuple[int, int]] = {}
    draws: dict[int, list[Draws]] = defaultdict(list)
    for step, rank, record in _step_records(named):
        if record["tokens"]:
            count, checksum = tokens.get(step, (0, 0))
            tokens[step] = count + record["tokens"][0], checksum + record["tokens"][1]
        if drew := record["draws"]:
            chances = files.vector(drew["chances"])
            if (chances < 1).any():  # A sampler may pick by itself, and leave torch no choice.
                draws[rank].append(Draws(step, drew["drawn"], drew["overruled"], chances))
    parameters = {name: _copies(pieces) for name, pieces in named.items()}
    ranks = len({stint.rank for stint in stints})
    return Tensors(parameters, in_model, calls, tokens, dict(draws), layouts, ranks)


def _add_step(record: Record, stints: dict[int, _Stint], files: _Files) -> None:
    vectors = {name: files.vector(place) for name, place in record["samples"].items()}
    used = dict.fromkeys(vectors, 0)

    def take(name: str, length: int) -> Floats:
        used[name] += length
        return vectors[name][used[name] - length : used[name]]

    # A gradient is 0 if it is missing, 1 if it is there, and 2 if the probe also saw it clipped.
    for place, (number, gradient) in enumerate(
        zip(record["stepped"], record["gradients"], strict=True)
    ):
        length = stints[number].about["length"]
        before, after = take("before", length), take("after", length)
        applied = take("applied", length) if gradient else np.zeros_like(before)
        raw = take("raw", length) if gradient == 2 else applied
        norm = float(take("norms", 1)[0]) if gradient else 0.0
        stints[number].rows.append(_Row(record, place, before, after, raw, applied, norm))


def _module_calls(record: Record, files: _Files) -> Iterator[ModuleCall]:
    vector, at = files.vector(record["samples"]), 0
    for name, kind, options, has_gradient, shape, unit, outputs, inputs in record["module_calls"]:
        output, given = vector[at : at + outputs], vector[at + outputs : at + outputs + inputs]
        class_name, source = record["classes"][kind]
        yield ModuleCall(
            name, class_name, options, source, has_gradient, tuple(shape), unit, output, given
        )
        at += outputs + inputs


def _named(stints: list[_Stint]) -> dict[str, list[_Stint]]:
    """Each parameter's steps on each rank. Those that share a name are numbered by their values."""
    namesakes: dict[tuple[str, int], list[_Stint]] = defaultdict(list)
    # Those that one call of `step` took first are joined together.
    by_start = sorted(stints, key=lambda stint: stint.rows[0].record["time"])
    for _, together in groupby(by_start, key=lambda stint: id(stint.rows[0].record)):
        joins: dict[int, tuple[_Stint, _Stint]] = {}
        for stint in together:
            shape = "x".join(map(str, stint.about["shape"]))
            known = namesakes[stint.about["name"] or f"unnamed {shape}".strip(), stint.rank]
            if ended := [one for one in known if id(one) not in joins and stint.follows(one)]:
                earlier = next((one for one in ended if stint.resumes(one)), ended[0])
                joins[id(earlier)] = earlier, stint
            else:
                known.append(stint)
        resumed = [later.resumes(earlier) for earlier, later in joins.values() if earlier.has_moved]
        for earlier, later in joins.values():
            earlier.continue_with(later, max(resumed, default=0))
    named: dict[str, list[_Stint]] = defaultdict(list)
    for (name, _), known in namesakes.items():
        for number, stint in enumerate(sorted(known, key=_order) if known[1:] else known, 1):
            named[name if number == 1 else f"{name} #{number}"].append(stint)
    return named


def _order(stint: _Stint) -> tuple[Any, ...]:
    """Coarse at first, so that neither the order of starting nor rounding matters."""
    first = stint.rows[0]
    sizes = float(np.linalg.norm(first.before)), first.norm
    return stint.about["shape"], *(float(f"{size:.3g}") for size in sizes), *sizes


def _step_records(named: dict[str, list[_Stint]]) -> list[tuple[int, int, Record]]:
    """Each record's step and rank, in order."""
    found: dict[int, tuple[int, int, Record]] = {}
    for stint in sorted((s for group in named.values() for s in group), key=lambda s: len(s.rows)):
        found |= {id(row.record): (n, stint.rank, row.record) for n, row in enumerate(stint.rows)}
    return sorted(found.values(), key=lambda entry: entry[2]["time"])


def _copies(pieces: list[_Stint]) -> dict[int, Samples]:
    """Shards are joined, and the n-th holder of each shard belongs to the n-th copy."""
    holders: dict[tuple[int, ...], list[_Stint]] = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: piece.rank):
        holders[tuple(piece.about["offsets"])].append(piece)
    copies: dict[int, Samples] = {}
    for shards in zip(*holders.values(), strict=False):
        whole = _samples(shards[0]) if shards[0].about["slots"] is None else _joined(shards)
        copies[shards[0].rank] = next((c for c in [*copies.values()][:1] if c.equals(whole)), whole)
    return copies


def _samples(stint: _Stint, steps: int | None = None) -> Samples:
    rows = stint.rows[:steps]
    gradients = np.array([row.record["gradients"][row.place] for row in rows])
    return Samples(
        shape=tuple(stint.about["shape"]),
        norms=np.array([row.norm for row in rows]),
        has_gradient=gradients > 0,
        is_clipped=gradients > 1,
        settings=[row.record["settings"][row.record["groups"][row.place]] for row in rows],
        weight_bytes=rows[-1].record["bytes"][rows[-1].place],
        **{name: np.array([getattr(row, name) for row in rows]) for name in _TABLES},
    )


def _joined(shards: Sequence[_Stint]) -> Samples:
    parts = [_samples(shard, min(len(shard.rows) for shard in shards)) for shard in shards]
    order = np.argsort([slot for shard in shards for slot in shard.about["slots"]])
    ranks = np.array([shard.rank for shard in shards for _ in shard.about["slots"]])
    tables: dict[str, Any] = {
        name: np.hstack([getattr(part, name) for part in parts])[:, order] for name in _TABLES
    }
    return replace(
        parts[0],
        norms=np.linalg.norm([part.norms for part in parts], axis=0),
        holders=ranks[order],
        **tables,
    )
