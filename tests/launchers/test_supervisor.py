"""Nothing outlives a killed harness, and a log that is still being written is never whole."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from harness.launchers import local
from harness.launchers.base import Job, diagnose
from harness.launchers.gpu_queue import GpuQueue
from harness.launchers.local import LocalLauncher
from harness.launchers.node import as_script, late_writes

PRELUDE = """
import os, signal, subprocess, sys, time

def log(step):
    with open("log.jsonl", "a") as file:
        print(step, file=file)

def detach():
    "Only a daemon returns. The trainer exits with 0 once that calls what it is given."
    waits, tells = os.pipe()
    if os.fork():
        os.read(waits, 1)
        os._exit(0)
    if os.setsid() or os.fork():
        os._exit(0)
    return lambda: os.write(tells, b"x")

log(1)
"""
# A trainer with a plain child, one in its own session as torchrun's are, and a deaf daemon.
FAMILY = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.Popen(["sleep", "200"])
subprocess.Popen(["sleep", "200"], start_new_session=True, env={})
if not os.fork():
    detach()()
    open("ready", "w").close()
time.sleep(200)
"""
HARNESS = """
import pathlib, sys, time
from harness.launchers.base import Job
from harness.launchers.local import LocalLauncher

here, launcher = pathlib.Path.cwd(), LocalLauncher()
job = Job("mine", [sys.executable, "train.py"], {}, here, here, here / "run.log", 1, 1, None)
handle = launcher.submit(job)
while (state := launcher.poll([handle])[0]).phase != "ended":
    time.sleep(0.05)
print(state.cause)
"""
NIGHTLY = """
import os, pathlib, signal, sys
from harness.launchers.signals import run_tied

signal.signal(signal.SIGINT, signal.SIG_IGN)
run_tied([sys.executable, "-c", sys.argv[1]], pathlib.Path.cwd(), os.environ)
"""
KILLED = [
    ("nightly",),
    ("supervisor",),
    ("harness", "supervisor"),
    ("nightly", "harness", "supervisor"),
]


@pytest.fixture(autouse=True)
def one_pretend_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVERGE_GPU_LOCKS", str(tmp_path / "locks"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")


def job_in(folder, script):
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text(PRELUDE + script)
    command = [sys.executable, "-S", "-u", "train.py"]
    metrics = folder / "log.jsonl"
    return Job("mine", command, {}, folder, folder, folder / "run.log", 1, 0, 60, metrics)


def endings_of(*jobs):
    launcher = LocalLauncher()
    handles = [launcher.submit(job) for job in jobs]
    while any(state.phase != "ended" for state in launcher.poll(handles)):
        time.sleep(0.02)
    return launcher.poll(handles)


def working_in(folder):
    found = psutil.process_iter(["cwd"])
    return [each for each in found if Path(each.info["cwd"] or "/").is_relative_to(folder)]


@pytest.mark.parametrize("killed", KILLED, ids="+".join)
def test_the_trainer_ends_whichever_of_our_processes_is_killed(tmp_path, wait_until, killed):
    job_in(tmp_path, FAMILY)
    queue, command = GpuQueue(), [sys.executable, "-c", NIGHTLY, HARNESS]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as call:
        try:
            wait_until((tmp_path / "ready").exists)
            ours = {"nightly": psutil.Process(call.pid)}
            (ours["harness"],) = ours["nightly"].children()
            (ours["supervisor"],) = ours["harness"].children()
            assert queue.take(1, ["1"]) is None
            if "supervisor" in killed:
                # It has two ends of a pipe for each of the three groups, once it has seen them.
                wait_until(lambda: ours["supervisor"].num_fds() >= 10)
            for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none gets to clean up
                for name in killed:
                    ours[name].send_signal(number)
            wait_until(lambda: not working_in(tmp_path), seconds=30)
        finally:
            for process in working_in(tmp_path):
                with contextlib.suppress(psutil.Error):
                    process.kill()
        assert call.stdout.read() == ("killed\n" if killed == ("supervisor",) else "")
    queue.take(1, ["1"]).close()


def causes_of(folder, scripts):
    jobs = [job_in(folder / name, script) for name, script in scripts.items()]
    states = dict(zip(scripts, endings_of(*jobs), strict=True))
    assert working_in(folder) == []
    return {name: state.cause for name, state in states.items()}


def test_a_child_that_still_logs_keeps_the_run_from_being_whole(tmp_path):
    script = "os.fork() and os._exit(0)\nwhile True: time.sleep(0.05); log(2)"
    (state,) = endings_of(job_in(tmp_path, script))
    assert state.cause == "still writing" and "still writing log.jsonl" in state.failure
    assert working_in(tmp_path) == []


def test_a_child_that_holds_unwritten_metrics_is_told_from_a_helper(tmp_path, monkeypatch):
    """No silence is waited out here. test_late_writes.py has those, on a clock of its own."""
    *python, start = local._SUPERVISOR
    impatient = f"import {late_writes.__name__} as w; w.QUIET_SECONDS = 0; main()"
    monkeypatch.setattr(local, "_SUPERVISOR", [*python, start.removesuffix("main()") + impatient])
    buffer = "with open('log.jsonl', 'a') as f: print(2, file=f); ready(); signal.pause()"
    scripts = {
        "buffered": f"ready = detach()\n{buffer}",
        "idle": "detach()(); signal.pause()",
        "inherits the file": "file = open('log.jsonl', 'a'); detach()(); signal.pause()",
        "reads the file": "subprocess.Popen(['tail', '-f', 'log.jsonl'])",
    }
    assert causes_of(tmp_path, scripts) == dict.fromkeys(scripts) | {"buffered": "still writing"}


def test_an_ending_names_the_gpus_that_the_job_had_or_else_the_cpu(tmp_path):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho '0, GPU-a, Tesla T4\n1, GPU-b, NVIDIA H100 80GB HBM3'\n")
    tool.chmod(0o755)
    job = replace(job_in(tmp_path, ""), env={"PATH": str(tmp_path)})
    cpu, gpu = endings_of(job, replace(job, gpus=1, launch=2))
    assert gpu.ran_on == "NVIDIA H100 80GB HBM3"
    assert cpu.ran_on in " ".join([*Path("/proc/cpuinfo").read_text().split(), os.uname().machine])


def test_a_job_run_from_a_thread_leaves_the_process_as_it_was(tmp_path):
    def settings():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return handlers, dict(os.environ), Path.cwd(), psutil.Process().num_fds()

    def run():
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        job = job_in(tmp_path, "sys.exit(len(signal.pthread_sigmask(signal.SIG_BLOCK, ())))")
        return endings_of(replace(job, gpus=1))

    before = settings()
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(run).result()[0].failure is None
    assert settings() == before
    # Were we a subreaper, this orphan would be our child.
    orphan = subprocess.check_output("sleep 5 >/dev/null & echo $!", shell=True)
    assert psutil.Process(int(orphan)).ppid() != os.getpid()
    os.kill(int(orphan), signal.SIGKILL)


def test_the_supervisor_runs_without_the_harness_and_ignores_the_jobs_path(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("open('imported', 'a').write('x')")
    job = replace(job_in(tmp_path, ""), env={"PYTHONPATH": str(tmp_path)})
    endings_of(replace(job, command=[sys.executable, "train.py"]))
    assert (tmp_path / "imported").read_text() == "x"
    alone = [sys.executable, "-I", "-S", "-c", as_script("supervisor"), "{}", "false"]
    assert json.loads(subprocess.check_output(alone))["code"] == 1


def test_each_job_has_a_ray_folder_of_its_own_unless_it_joins_a_cluster(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    script = "f = os.environ['RAY_TMPDIR']; print(f); os.makedirs(f + '/ray', exist_ok=True)"
    shared = {"RAY_TMPDIR": str(tmp_path / ("x" * 40))}
    settings = [{}, {"RAY_ADDRESS": "local"}, shared, shared | {"RAY_ADDRESS": "auto"}]
    jobs = [replace(job_in(tmp_path / str(n), script), env=env) for n, env in enumerate(settings)]
    endings_of(*jobs)
    *own, joined = (job.log.read_text().strip() for job in jobs)
    assert len(set(own)) == 3 and max(map(len, own)) < 40 and not any(map(os.path.exists, own))
    assert joined == shared["RAY_TMPDIR"] and Path(joined).exists()


def test_a_diagnosis_names_the_fix(tmp_path, monkeypatch):
    class Plugin:
        def missing_requirement(self, job):
            return "It needs a TPU."

    job = replace(job_in(tmp_path, ""), gpus=1)
    assert diagnose(Plugin(), job) == ["It needs a TPU."]
    assert diagnose(LocalLauncher(), job) == []
    assert not (tmp_path / "locks").exists()
    assert "has 1. Run it on a larger" in diagnose(LocalLauncher(), replace(job, gpus=2))[0]
    monkeypatch.setenv("CONVERGE_GPU_LOCKS", os.devnull + "/locks")
    assert "Point CONVERGE_GPU_LOCKS" in diagnose(LocalLauncher(), job)[0]
