import os
import signal

import pytest

from harness.launchers.base import LauncherError
from harness.launchers.gpu_queue import GpuQueue

EIGHT = list("01234567")


@pytest.fixture(autouse=True)
def locks(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVERGE_GPU_LOCKS", str(tmp_path / "locks"))


@pytest.fixture
def lab(lab):
    lab.env["CUDA_VISIBLE_DEVICES"] = ",".join(EIGHT)
    return lab


def test_small_jobs_do_not_pass_a_large_one_that_waits():
    left, right = GpuQueue().take(4, EIGHT), GpuQueue().take(4, EIGHT)
    assert sorted(left.gpus + right.gpus) == EIGHT
    large, small = GpuQueue(), GpuQueue()
    assert large.take(8, EIGHT) is None
    left.close()
    assert small.take(4, EIGHT) is None
    assert large.take(8, EIGHT) is None
    right.close()
    assert small.take(4, EIGHT) is None
    whole = large.take(8, EIGHT)
    assert whole.gpus == EIGHT
    whole.close()
    assert small.take(4, EIGHT).gpus == EIGHT[:4]


def test_a_waiter_holds_back_only_those_who_want_its_gpus():
    assert GpuQueue().take(1, ["0"])
    waiter = GpuQueue()
    assert waiter.take(2, ["0", "1"]) is None
    assert GpuQueue().take(1, ["2"]).gpus == ["2"]
    waiter.leave()
    assert GpuQueue().take(1, ["1"]).gpus == ["1"]


def test_a_lock_folder_that_cannot_be_made_is_explained(monkeypatch):
    monkeypatch.setenv("CONVERGE_GPU_LOCKS", os.devnull + "/locks")
    with pytest.raises(LauncherError, match="Point CONVERGE_GPU_LOCKS at"):
        GpuQueue().take(1, EIGHT)


def test_processes_share_a_node_and_a_killed_one_frees_its_share(lab):
    for name in ("left", "right"):
        lab.recipe(name, {1: "await_file('never')"}, gpus=4)
    lab.recipe("whole", gpus=8)
    lab.recipe("doomed", gpus=8)
    halves = lab.start("run", "left", "right")
    lab.await_log("awaiting", "left")
    lab.await_log("awaiting", "right")
    assert "GPUs [0,1,2,3]" in lab.log("left")
    assert "GPUs [4,5,6,7]" in lab.log("right")

    def tickets():
        return len(list((lab.gates / "locks").glob("ticket-*")))

    doomed = lab.start("run", "doomed")
    lab.wait_until(lambda: tickets() == 1)
    whole = lab.start("run", "whole", "--json")
    lab.wait_until(lambda: tickets() == 2)
    lab.kill(doomed)
    assert lab.log("whole") == ""
    lab.kill(halves)
    assert lab.records(whole)["whole"]["status"] == "pass"
    assert "GPUs [0,1,2,3,4,5,6,7]" in lab.log("whole")
    assert lab.trainers() == []


def test_ctrl_c_while_waiting_costs_no_gpu_hours(lab):
    held = GpuQueue().take(8, EIGHT)
    lab.recipe(gpus=1)
    call = lab.start("run")
    lab.wait_until(lambda: list((lab.gates / "locks").glob("ticket-*")))
    lab.signal(call, signal.SIGINT)
    lab.finish(call, exits=130)
    held.close()
    assert [(run.cause, run.gpu_hours) for run in lab.stored()] == [("interrupted", 0)]


def test_pytest_workers_and_baseline_seeds_run_side_by_side(lab):
    meet = "(pathlib.Path(os.environ['GATES']) / gpus[0]).touch(); await_file('0'); await_file('4')"
    meet += (
        "; loss = 1 + int(os.environ['CONVERGE_SEED']) / 2**40"  # A baseline's runs must differ.
    )
    for name in ("a", "b"):
        lab.recipe(name, {1: meet}, gpus=4, hardware="pretend")
    (lab.root / "test_all.py").write_text(
        "from harness.suite import recipe_tests\ntest_all = recipe_tests()\n"
    )
    assert "2 passed" in lab.converge("-q", "-n", 2, module="pytest").stdout
    for gate in ("0", "4"):
        (lab.gates / gate).unlink()
    lab.converge("baseline", "record", "a", "--seeds", 3)
    assert [run.trigger for run in lab.stored()].count("baseline") == 3
