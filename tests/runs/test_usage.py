import json
import sys
import time

import pytest

from harness.launchers.base import Job
from harness.launchers.local import LocalLauncher
from harness.runs.source import MetricsSource
from harness.runs.usage import peak_memory, read_usage

MB = 10**6


@pytest.fixture
def source(tmp_path):
    (tmp_path / "probe").mkdir()
    return MetricsSource(tmp_path, tmp_path / "log.jsonl")


def ticks(times, **more):
    return [{"tick": at, "thread": 1, "host": [at * MB, 500 * MB], **more} for at in times]


def test_a_step_holds_all_of_its_optimizer_steps_and_the_first_are_left_out(source):
    # After a long start, each step has a rollout of 2 seconds and then two quick updates.
    times = [100 + 3 * step + update for step in range(12) for update in (0.5, 1)]
    helper = ticks([1, 2, 3], gpu=[0, 7000 * MB])
    usage = read_usage(source, [helper, ticks(times)], logged=12, wanted=12)
    assert usage.step_seconds == pytest.approx([3] * 9)
    assert (usage.host.peak, usage.host.by_step[-1], usage.gpu.peak) == (
        500 * MB,
        134 * MB,
        7000 * MB,
    )


def test_a_run_that_trained_on_is_cut_at_the_wanted_step(source):
    usage = read_usage(source, [ticks([n * n for n in range(1, 41)])], logged=40, wanted=12)
    assert usage.step_seconds == pytest.approx(range(7, 24, 2))


def test_without_torch_the_log_tells_which_step_each_write_was(source):
    marks, text = [], ""
    for step in range(1, 13):
        for at, metric in ((0, "reward"), (0.01 * step, "loss")):
            text += json.dumps({"step": step, metric: 1}) + "\n"
            marks.append({"seconds": 9 + step / 2 + at, "sizes": {"log.jsonl": len(text)}})
    source.path.write_text(text)
    seen = [mark | {"memory": MB} for mark in marks[:10] + marks[12:]]  # It missed one step.
    record = {"seconds": 20, "peak_memory": MB, "marks": seen}
    (source.run_dir / "probe/usage-1.json").write_text(json.dumps(record))
    assert read_usage(source, [], logged=12, wanted=12).step_seconds == pytest.approx([0.5] * 9)


# Three processes share 60 MB and have 40 MB each of their own.
FORKS = """
import os, sys, time
shared = b"x" * 60_000_000
is_parent = os.fork() and os.fork()
own = b"y" * 40_000_000
open(f"{sys.argv[1]}/ready-{os.getpid()}", "w").close()
while len([name for name in os.listdir(sys.argv[1]) if name.startswith("ready")]) < 3:
    time.sleep(0.01)
time.sleep(1)
is_parent and (os.wait(), os.wait())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_the_peak_is_that_of_all_processes_with_shared_pages_counted_once(tmp_path):
    command, env = [sys.executable, "-c", FORKS, str(tmp_path)], {"CONVERGE_RUN_DIR": str(tmp_path)}
    launcher = LocalLauncher()
    handles = [
        launcher.submit(Job("job", command, env, tmp_path, tmp_path, tmp_path / "log", 1, 0, 60))
    ]
    while launcher.poll(handles)[0].phase != "ended":
        time.sleep(0.05)
    assert 180 * MB < peak_memory(tmp_path) < 240 * MB
