"""The file that a bisection resumes from."""

import math

import pytest

from harness.tools.bisect.errors import BisectError
from harness.tools.bisect.search import Axis
from harness.tools.bisect.state import held, read_state, save_state

VERSION_1 = """{
  "format_version": 1,
  "probes": [
    {"commit": "aa", "outcome": "scored", "run_dir": "/runs/1", "seed": 1, "values": {"s": "NaN"},
     "failing": ["s"], "reason": null, "runs": 1, "gpu_hours": 2.0},
    {"commit": null, "outcome": "lost", "reason": "It was retried.", "runs": 1, "gpu_hours": 0.5}
  ],
  "pending": [{"commit": "bb", "run_dir": "/runs/2"}],
  "worse": [{"name": "s", "direction": -1, "has_bound": true}]
}"""


def test_version_1_is_read_and_keeps_its_nan(tmp_path):
    (tmp_path / "state.json").write_text(VERSION_1)
    save_state(tmp_path, read_state(tmp_path))
    state = read_state(tmp_path)
    assert (state.runs, state.gpu_hours, state.worse) == (2, 2.5, [Axis("s", -1)])
    assert math.isnan(state.probes[0].values["s"])
    assert state.pending[0].run_dir == "/runs/2"


def test_one_call_at_a_time_holds_a_bisection(tmp_path):
    folder = tmp_path / "bisect" / "one"
    with held(folder), pytest.raises(BisectError, match="already running"), held(folder):
        pass
