"""What the probe measured at each optimizer step, joined over the processes of a run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from check_metrics import History

PREFIX = "probe/"
_INITIAL = ("initial_weights", "initial_weight_norm")


@dataclass
class _Stint:
    """The steps that one optimizer object took."""

    process: dict[str, Any]
    about: dict[str, Any]
    steps: list[dict[str, Any]] = field(default_factory=list)

    def follows(self, earlier: "_Stint") -> bool:
        """Whether it replaced the other, in the same process or in a later launch."""
        ended: float = earlier.steps[-1]["time"]
        if self.process is earlier.process:
            return bool(self.about["created"] >= ended)
        is_relaunched = self.process["launch"] != earlier.process["launch"]
        return bool(is_relaunched and self.process["started"] >= ended)


def optimizer_history(processes: Iterable[Sequence[dict[str, Any]]]) -> History:
    """Takes each process's records, its header first. The steps count optimizer steps from 1."""
    stints: list[_Stint] = []
    for header, *records in processes:
        own: dict[int, _Stint] = {}
        for record in (record for record in records if "optimizer" in record):
            if "step" not in record:
                own[record["optimizer"]] = _Stint(header, record)
            elif record["optimizer"] in own:
                own[record["optimizer"]].steps.append(record)
        stints += [stint for stint in own.values() if stint.steps]
    metrics: dict[str, dict[int, float]] = defaultdict(dict)
    for suffix, chain in _named_chains(stints).items():
        for name in _INITIAL:
            metrics[f"{PREFIX}{name}{suffix}"][1] = chain[0].about[name]
        for number, record in enumerate(_joined(chain), 1):
            for name, value in record["step"].items():
                metrics[f"{PREFIX}{name}{suffix}"][number] = value
    return History(metrics)


def _named_chains(stints: list[_Stint]) -> dict[str, list[_Stint]]:
    """Each optimizer's stints, by the suffix of its metrics. The largest is `optimizer1`."""
    by_rank: dict[int, list[list[_Stint]]] = defaultdict(list)
    for stint in sorted(stints, key=lambda stint: stint.steps[0]["time"]):
        chains = by_rank[stint.about["rank"]]
        open_ended = [
            chain
            for chain in chains
            if chain[-1].about["elements"] == stint.about["elements"] and stint.follows(chain[-1])
        ]
        if open_ended:
            resumed = (chain for chain in open_ended if _resumed_at(chain[-1].steps, stint))
            next(resumed, open_ended[0]).append(stint)
        else:
            chains.append([stint])
    named = {}
    for rank, chains in sorted(by_rank.items()):
        for number, chain in enumerate(sorted(chains, key=_order), 1):
            optimizer = f"/optimizer{number}" if len(chains) > 1 else ""
            named[optimizer + (f"/rank{rank}" if len(by_rank) > 1 else "")] = chain
    return named


def _order(chain: list[_Stint]) -> tuple[float, ...]:
    """By what was trained, and coarsely, so that neither start order nor rounding matters."""
    about, first = chain[0].about, chain[0].steps[0]["step"]
    sizes = about["initial_weight_norm"], first.get("grad_norm", 0.0), first["lr"]
    return -about["elements"], *(float(f"{size:.4g}") for size in sizes), *sizes


def _resumed_at(steps: list[dict[str, Any]], stint: _Stint) -> int:
    """How many of the steps led to the weights that the stint began with, or 0."""
    weights = stint.about["initial_weights"]
    found = (n for n in range(len(steps), 0, -1) if steps[n - 1]["step"].get("weights") == weights)
    return next(found, 0)


def _joined(chain: list[_Stint]) -> list[dict[str, Any]]:
    """A launch that went back to a checkpoint, or to the start, replaces the steps after it."""
    steps: list[dict[str, Any]] = []
    for stint in chain:
        is_relaunched = stint.process is not chain[0].process
        if kept := _resumed_at(steps, stint):
            del steps[kept:]
        elif is_relaunched and stint.about["initial_weights"] == chain[0].about["initial_weights"]:
            steps.clear()
        steps += stint.steps
    return steps
