"""Where a run's trainer logs, and how that is read."""

from dataclasses import dataclass
from pathlib import Path

from check_metrics import History, SourceError, load


@dataclass(frozen=True)
class MetricsSource:
    run_dir: Path
    path: Path
    format: str | None = None
    step_key: str | None = None

    def read(self) -> History:
        """Raises SourceError."""
        path, run_dir = self.path, self.run_dir.resolve()
        if not path.exists():
            name = path.relative_to(run_dir)
            raise SourceError(f"The trainer wrote no {name} in its run folder.")
        return load(path, format=self.format, step_key=self.step_key, within=run_dir)
