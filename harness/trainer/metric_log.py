"""The metric log: one flushed row a step, and one writer for each key."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeAlias

from harness.trainer.config import TrainerConfig
from harness.trainer.errors import ConfigError, TrainerError, one_line
from harness.trainer.records import Mean, Metrics

Sink: TypeAlias = Callable[[int, Mapping[str, float]], None]


class MetricLog:
    """Collects a step's metrics from their writers, then hands the row to every sink."""

    def __init__(self, sinks: Sequence[Sink], legend_file: Path) -> None:
        self.rows: list[dict[str, float]] = []
        self._sinks = sinks
        self._legend_file = legend_file
        self._legend: dict[str, dict[str, str]] = {}
        self._described = 0
        self._row: dict[str, float] = {}

    def record(self, writer: str, metrics: Metrics, policy: str = "") -> None:
        """Add to the open row. A key belongs to its first writer for the rest of the run."""
        for name, value in metrics.items():
            key = f"{policy}/{name}" if policy else name
            entry = self._legend.setdefault(key, {"writer": writer})
            if key == "step" or entry["writer"] != writer:
                owner = "log itself" if key == "step" else entry["writer"]
                raise TrainerError(
                    f"the {writer} cannot log {key}, which belongs to the {owner}. "
                    "Give the new metric a key of its own."
                )
            if key in self._row:
                raise TrainerError(f"the {writer} logged {key} twice in one step.")
            if isinstance(value, Mean):
                entry["mean_over"] = value.over
            try:
                self._row[key] = float(value.value if isinstance(value, Mean) else value)
            except (TypeError, ValueError, RuntimeError):
                raise TrainerError(f"the {writer} logged {value!r} as {key}: no number.") from None

    def commit(self, step: int) -> dict[str, float]:
        """Close the open row, write it everywhere, and return it."""
        row, self._row = self._row, {}
        self._write(step, row)
        if len(self._legend) > self._described:
            self._legend_file.write_text(json.dumps(self._legend, indent=2, sort_keys=True))
            self._described = len(self._legend)
        return row

    def replay(self, rows: Sequence[Mapping[str, float]]) -> None:
        """Write a checkpoint's rows again, so that a resumed run has a whole history."""
        for row in rows:
            self._write(int(row["step"]), {key: row[key] for key in row if key != "step"})

    def _write(self, step: int, row: dict[str, float]) -> None:
        self.rows.append({"step": step, **row})
        for sink in self._sinks:
            sink(step, row)


@contextmanager
def open_log(config: TrainerConfig) -> Iterator[MetricLog]:
    with ExitStack() as stack:
        try:
            config.run_dir.mkdir(parents=True, exist_ok=True)
            sinks = [stack.enter_context(_json_lines(config.run_dir / "metrics.jsonl"))]
        except OSError as error:
            raise ConfigError(f"run_dir: cannot write in {config.run_dir}: {error}") from None
        if config.logging.tensorboard:
            sinks.append(stack.enter_context(_tensorboard(config.run_dir / "tensorboard")))
        if config.logging.wandb_project:
            sinks.append(stack.enter_context(_wandb(config)))
        yield MetricLog(sinks, config.run_dir / "metric_legend.json")


@contextmanager
def _json_lines(path: Path) -> Iterator[Sink]:
    with path.open("w") as file:
        yield lambda step, row: print(json.dumps({"step": step, **row}), file=file, flush=True)


@contextmanager
def _tensorboard(folder: Path) -> Iterator[Sink]:
    from torch.utils.tensorboard import SummaryWriter

    # A resumed run writes all its steps again, so readers must forget the earlier file's.
    with SummaryWriter(str(folder), purge_step=0 if folder.exists() else None) as writer:

        def write(step: int, row: Mapping[str, float]) -> None:
            for key, value in row.items():
                writer.add_scalar(key, value, step)
            writer.flush()

        yield write


@contextmanager
def _wandb(config: TrainerConfig) -> Iterator[Sink]:
    import wandb

    try:
        run = wandb.init(
            project=config.logging.wandb_project,
            name=config.run_dir.name,
            dir=config.run_dir,
            config=config.model_dump(mode="json"),
        )
    except wandb.Error as error:
        raise TrainerError(
            f"W&B did not start ({one_line(error)}). Log in, or set WANDB_MODE=offline."
        ) from None
    try:
        # Without commit=True, a row with an explicit step waits for the next one.
        yield lambda step, row: run.log(dict(row), step=step, commit=True)
    except BaseException:
        run.finish(exit_code=1)
        raise
    run.finish()
