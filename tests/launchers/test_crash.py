import pytest

from harness.execution.crash import with_cause
from harness.launchers.base import JobState
from harness.secrets import Secrets

TRACE = 'Traceback (most recent call last):\n  File "t.py", line 3, in <module>\n    step()\n'
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
NCCL = "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1970\n"
CHILD = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n====\nt.py FAILED\n"
NODE = (
    "ray.exceptions.ActorDiedError: It died.\nThe actor died because its node has died. Node Id: 1"
)


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def cause_of(tmp_path, log, cause="crashed", on_cluster=True):
    (tmp_path / "run.log").write_bytes(b"\xff\n" + log.encode())
    state = JobState("ended", "It ended.", 1, cause)
    return with_cause(state, tmp_path / "run.log", on_cluster, Secrets())


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (TRACE + "KeyError: 'x'\n", "exception: KeyError"),
        (TRACE + "AssertionError\n", "exception: AssertionError"),
        (TRACE + "pkg.errors.Diverged: at step 3\nwandb: finished\n", "exception: Diverged"),
        (TRACE + OOM, "out of memory"),
        (TRACE + NCCL, "NCCL"),
        ("[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)", "NCCL"),
        (prefixed("[rank0]: ", TRACE + OOM) + prefixed("[rank1]: ", TRACE + NCCL), "out of memory"),
        (prefixed("[rank0]: ", TRACE + "ValueError: 1\n") + TRACE + CHILD, "exception: ValueError"),
        (prefixed("\x1b[36m(Actor pid=7)\x1b[0m ", TRACE + "OSError: 5\n"), "exception: OSError"),
        (TRACE + "ray.exceptions.RayTaskError(KeyError): ray::f()\n", "exception: KeyError"),
        ("CUDA out of memory, retrying smaller\n" + TRACE + "KeyError: 1\n", "exception: KeyError"),
        (TRACE + NODE, "node lost"),
        ("node running low on memory\n" + TRACE + NODE, "out of memory"),
        ("host NCCL INFO comm ready\nError: bad flag\nDone\n", "crashed"),
        ("", "crashed"),
    ],
)
def test_the_cause_is_named(tmp_path, log, cause):
    assert cause_of(tmp_path, log).cause == cause


def test_the_line_that_shows_it_is_quoted(tmp_path):
    assert cause_of(tmp_path, TRACE + "KeyError: 'x'\n").failure == "It ended. Cause: KeyError: 'x'"


def test_an_error_that_the_trainer_survived_is_not_blamed(tmp_path):
    assert cause_of(tmp_path, TRACE + "KeyError: 1\n", "killed").cause == "killed"
    assert cause_of(tmp_path, TRACE + OOM, "timeout").cause == "timeout"


def test_no_node_is_lost_on_one_machine(tmp_path):
    assert cause_of(tmp_path, TRACE + NODE, on_cluster=False).cause == "exception: ActorDiedError"
