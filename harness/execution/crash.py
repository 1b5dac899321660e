"""Names the cause of a crash, from the end of the trainer's output."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from harness.launchers import endings
from harness.launchers.base import JobState
from harness.launchers.logs import tail_of
from harness.secrets import Secrets

_LOG_BYTES = 262_144
_MAX_QUOTE = 200
# What torchrun, srun and Ray put in front of another process's lines.
_PREFIX = re.compile(r"^(?:\[[\w-]+\]:? ?|\d+: |\([^()]*pid=\d+[^()]*\) )*")
_EXCEPTION = re.compile(r"(?:\w+\.)*([A-Za-z_]\w{0,59})(?:\((\w{1,60})\))?(?::|$)")
_TRACEBACK = re.compile(r'Traceback \(most recent call last\)|\s+File ".*", line \d+')
_NAMED_AS_ONE = re.compile(r"(?:Error|Exception)$")
# These report that another process failed, and hide how.
_MESSENGERS = {"ChildFailedError", "CalledProcessError", "ProcessRaisedException", "RayTaskError"}
_MESSENGERS |= {"ProcessExitedException", "ActorDiedError", "RayActorError", "SignalException"}
_MEMORY = re.compile(
    r"OutOfMemoryError|\bMemoryError|(?:CUDA|HIP)(?: error:| failure \d+)? '?out of memory"
    r"|_ALLOC_FAILED|std::bad_alloc|can't allocate memory|node running low on memory|oom[-_]kill",
    re.IGNORECASE,
)
_NCCL = re.compile(
    r"NCCL error|nccl\w+Error|NCCL communicator was aborted|NCCL watchdog thread terminated"
    r"|Watchdog caught collective operation timeout"
)
_NODE_LOST = re.compile(r"NodeDiedError|The actor died because its node has died")


@dataclass(frozen=True)
class _Sign:
    cause: str
    line: str
    is_messenger: bool = False


def with_cause(state: JobState, log: Path, on_cluster: bool, secrets: Secrets) -> JobState:
    """The state, with a closer cause than "crashed" if the log shows one."""
    if state.cause not in (endings.CRASHED, endings.KILLED):
        return state
    sign = _likeliest(_signs(tail_of(log, _LOG_BYTES), on_cluster))
    # A trainer that is killed raises nothing, so any traceback is of an error that it survived.
    if sign is None or (state.cause == endings.KILLED and sign.cause.startswith("exception")):
        return state
    label = "" if sign.cause.startswith("exception") else f"{sign.cause}. "
    # It is masked before it is cut, since half of a secret would not be recognised.
    failure = f"{state.failure} Cause: {label}{secrets.mask(sign.line)[:_MAX_QUOTE]}"
    return replace(state, cause=sign.cause, failure=failure)


def _likeliest(signs: list[_Sign]) -> _Sign | None:
    """The last error, unless it is what the other ranks see when one of them has died."""
    direct = [sign for sign in signs if not sign.is_messenger] or signs
    if not direct:
        return None
    last = direct[-1]
    if last.cause in (endings.NCCL, endings.NODE_LOST):
        for root in (endings.OUT_OF_MEMORY, endings.NODE_LOST):
            if found := next((sign for sign in direct if sign.cause == root), None):
                return found
    return last


def _signs(log: str, on_cluster: bool) -> list[_Sign]:
    signs, in_traceback = [], False
    for raw in log.replace("\r", "\n").split("\n"):
        line = _PREFIX.sub("", raw[:2000]).rstrip()
        raised = _EXCEPTION.match(line)
        if _MEMORY.search(line):
            signs.append(_Sign(endings.OUT_OF_MEMORY, line.strip()))
        elif _NCCL.search(line):
            signs.append(_Sign(endings.NCCL, line.strip()))
        elif on_cluster and _NODE_LOST.search(line):
            signs.append(_Sign(endings.NODE_LOST, line.strip()))
        elif raised and (
            in_traceback or (_NAMED_AS_ONE.search(raised[1]) and raised[1] != "Error")
        ):
            # Ray prints RayTaskError(KeyError) first, and the KeyError's own line later.
            name = raised[2] or raised[1]
            signs.append(_Sign(f"exception: {name}", line, name in _MESSENGERS))
        if _TRACEBACK.match(line):
            in_traceback = True
        elif not line.startswith(" "):
            in_traceback = False
    return signs
