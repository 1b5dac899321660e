"""What a trainer's leftover processes write, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from harness.launchers.node import late_writes
from harness.launchers.node.processes import ProcessStatus

NO_PROCESS = 2**22 + 1  # Linux gives no id this high.
ALWAYS = [tick / 5 for tick in range(1, 200)]
LOG, ROW = "log.jsonl", "2"


@pytest.mark.parametrize(
    ("metrics", "file", "text", "times", "busy", "is_late"),
    [
        pytest.param(LOG, LOG, ROW, [3], 0, True, id="a daemon that pauses"),
        pytest.param(LOG, LOG, ROW, [-4.7, -0.7, 5.5], 0, True, id="slow steps"),
        pytest.param(LOG, LOG, ROW, [-1.4, -0.7, 5.5], 0, False, id="long after quick steps"),
        pytest.param(LOG, LOG, ROW, [20], 1, True, id="a daemon that computes"),
        pytest.param(LOG, LOG, ROW, [0.5], 0, False, id="the last lines are passed on"),
        pytest.param(".", "events.out.tfevents.1", "x", [2], 0, True, id="events in a folder"),
        pytest.param(".", "a.pid", "1", ALWAYS, 0, False, id="other files in a folder"),
        pytest.param("a.log", "a.log", "step:2 - reward:0.1", ALWAYS, 0, True, id="the console"),
        pytest.param("a.log", "a.log", "GPU 0: 35 C", ALWAYS, 0, False, id="chat on the console"),
    ],
)
def test_a_child_that_still_logs_is_told_from_a_helper(
    tmp_path, monkeypatch, metrics, file, text, times, busy, is_late
):
    """`times` are when the text is written, in seconds after the trainer's exit."""
    exit_at, clock = 100, SimpleNamespace(now=90.0)
    due = [exit_at + seconds for seconds in times]

    def sleep(seconds):
        clock.now += seconds
        while due and due[0] <= clock.now:
            del due[0]
            with (tmp_path / file).open("a") as log:
                print(text, file=log)

    clock.monotonic, clock.sleep = lambda: clock.now, sleep
    monkeypatch.setattr(late_writes, "time", clock)
    activity = late_writes.MetricsActivity(tmp_path / metrics)
    while clock.now < exit_at:
        activity.note_pace()
        sleep(0.05)

    def alive():
        return {NO_PROCESS: ProcessStatus(1, 1, cpu_seconds=busy * clock.now)}

    late = activity.written_late(SimpleNamespace(alive=alive), lambda: False)
    assert late == (tmp_path / file if is_late else None)
