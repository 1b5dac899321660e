"""Where a run's trainer logs, and how that is read."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from check_metrics import History, SourceError, load
from check_metrics.readers.own_steps import by_training_step
from check_metrics.schedule import Schedule


@dataclass(frozen=True)
class MetricsSource:
    run_dir: Path
    path: Path
    format: str | None = None
    step_key: str | None = None
    patterns: tuple[str, ...] = ()
    schedule: Schedule = field(default_factory=Schedule)

    def moved_to(self, run_dir: Path) -> "MetricsSource":
        """The same log in another run's folder."""
        path = run_dir.resolve() / self.path.relative_to(self.run_dir.resolve())
        return replace(self, run_dir=run_dir, path=path)

    def read(self) -> History:
        """Raises SourceError, whose remedy is a key of the recipe."""
        path, run_dir = self.path, self.run_dir.resolve()
        if not path.exists():
            name = path.relative_to(run_dir)
            raise SourceError(f"The trainer wrote no {name} in its run folder.")
        try:
            history = load(
                path,
                format=self.format,
                step_key=self.step_key,
                patterns=self.patterns,
                within=run_dir,
            )
        except SourceError as error:
            raise SourceError(error.at("recipe")) from None
        return by_training_step(history, self.schedule)
