from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from check_metrics import History
from harness.reports.unusual_costs import unusual_costs
from harness.runs.usage import logged_memory


def mentions(*changes):
    def night(day, step=10.0, gb=20.0, **more):
        history = History(
            {"perf/max_memory_allocated_gb": {1: 1.0, 2: gb}, "eval/memory_accuracy": gb}
        )
        usual = {"whole": True, "trigger": "nightly", "overrides": [], "fingerprint": "a"}
        usual |= {"hardware": None, "seconds": 600, "peak_memory": 2e9}
        return SimpleNamespace(
            started=datetime(2027, 1, 1, tzinfo=UTC) + timedelta(day),
            sketch=SimpleNamespace(step_times={"step_time": step} if step else {}),
            logged_memory=logged_memory(history),
            **usual | more,
        )

    nights = [night(day, **change) for day, change in enumerate(changes)]
    return unusual_costs(nights[-1], nights)


@pytest.mark.parametrize(
    ("tonight", "said"),
    [
        ({"step": 50}, "Step time (step_time) was 50 s, which is 5.0 times the usual 10 s."),
        ({"peak_memory": 7e9}, "Peak memory was 7 GB, which is 3.5 times the usual 2 GB."),
        (
            {"gb": 70},
            "The peak of perf/max_memory_allocated_gb was 70, which is 3.5 times the usual 20.",
        ),
    ],
)
def test_a_night_far_above_the_others_is_mentioned(tonight, said):
    assert mentions({}, {}, {}, tonight) == [said]


def test_a_trainer_that_logs_no_time_is_timed_by_the_clock():
    (said,) = mentions(*[{"step": None}] * 3, {"step": None, "seconds": 3000})
    assert said.startswith("The run's time") and "5.0 times" in said


@pytest.mark.parametrize(
    "changes",
    [
        [{}, {}, {}, {"step": 14}],
        [{}, {}, {"step": 50}],
        [{"step": 5}, {"step": 10}, {"step": 20}, {"step": 30}],
        [{}, {}, {}, {"step": 50, "fingerprint": "b"}],
    ],
    ids=["small", "few nights", "always noisy", "another recipe"],
)
def test_these_are_not_mentioned(changes):
    assert mentions(*changes) == []
