"""A run as an experiment tracker knows it, and what the trackers' readers share."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from check_metrics.errors import SourceError
from check_metrics.readers.recorder import Recorder

# A run is `lost` if it fell silent, which a trainer that never closes its logger does too.
State = Literal["finished", "failed", "lost", "running"]

_MAX_MESSAGE = 300
_URL_PASSWORD = re.compile(r"://[^\s/]*@")
_PROBLEMS: dict[State, str] = {
    "failed": "says that the run failed or was killed",
    "lost": "says that the run crashed, or never closed its logger",
    "running": "says that the run has not ended",
}


@dataclass(frozen=True)
class TrackedRun:
    service: str
    id: str
    address: str
    name: str
    labels: tuple[str, ...]  # its group and tags
    state: State
    started: datetime
    seconds: float
    commit: str | None
    branch: str | None
    url: str | None
    settings: Mapping[str, object]
    log_into: Callable[[Recorder], None]

    @property
    def problem(self) -> str | None:
        return f"{self.service} {_PROBLEMS[self.state]}." if self.state in _PROBLEMS else None

    def record(self, step_key: str | None) -> Recorder:
        recorder = Recorder(step_key)
        self.log_into(recorder)
        if self.problem:
            recorder.problems.append(self.problem)
            recorder.unproven_ending = None
        return recorder


@contextmanager
def using_client(defaults: Mapping[str, str], failure: str, remedy: str) -> Iterator[None]:
    """Sets the variables that the user has not set, and turns any failure into a SourceError."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    except SourceError:
        raise
    except Exception as error:  # The clients pass on whatever their own libraries raise.
        said = _URL_PASSWORD.sub("://", " ".join(str(error).split()))
        cause = said[:_MAX_MESSAGE].rstrip(".") or type(error).__name__
        raise SourceError(f"{failure}: {cause}. {remedy}") from None
    finally:
        for name in added:
            os.environ.pop(name, None)


def asked_in_turn(
    runs: Iterator[TrackedRun], asking: Callable[[], AbstractContextManager[None]]
) -> Iterator[TrackedRun]:
    """Only the fetching of each run happens under `asking`, and not what the caller does."""
    while True:
        with asking():
            run = next(runs, None)
        if run is None:
            return
        yield run
