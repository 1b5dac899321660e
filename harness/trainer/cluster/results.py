"""Waiting for actors, and saying in one line why one of them failed."""

import re
from collections.abc import Mapping
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from check_metrics.errors import ConvergeError
from harness.trainer.errors import TrainerError, one_line

GRACE_S = 2.0


def result(actor: str, call: Any) -> Any:
    return results({actor: call})[0]


def results(calls: Mapping[str, Any]) -> list[Any]:
    """The result of each named actor's call. One failure ends the wait: the rest may never end."""
    pending = list(calls.values())
    try:
        while pending:
            finished, pending = ray.wait(pending)
            ray.get(finished)
    except RayError:
        raise _root_cause(calls) from None
    return list(ray.get(list(calls.values())))


def _root_cause(calls: Mapping[str, Any]) -> ConvergeError:
    # When a rank dies its peers fail too, with a broken connection, and may be heard first.
    finished, _ = ray.wait(list(calls.values()), num_returns=len(calls), timeout=GRACE_S)
    failures: list[tuple[str, RayTaskError]] = []
    for actor, call in calls.items():
        try:
            if call in finished:
                ray.get(call)
        except RayTaskError as error:
            failures.append((actor, error))
        except RayError as error:
            return TrainerError(f"{actor} died: {_cause_of_death(error)}")
    actor, failure = failures[0]
    cause = failure.cause
    if isinstance(cause, ConvergeError):
        return type(cause)(f"{actor}: {cause}")
    frames = re.findall(r'File "(.+)", line (\d+)', failure.traceback_str)
    place = f" at {':'.join(frames[-1])}" if frames else ""
    return TrainerError(f"{actor} raised {type(cause).__name__}{place}: {one_line(cause)}")


def _cause_of_death(error: RayError) -> str:
    """Ray's account of it, without the ids before and the paragraph of guesses after."""
    account = one_line(error).rpartition("Worker exit detail: ")[2]
    known, guesses, _ = account.partition(" Some common causes")
    hint = " Its process was killed or crashed; lack of memory is the usual reason."
    return known[:500] + (hint if guesses else "")
