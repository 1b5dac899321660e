"""The file that holds what a bisection has spent, as each release has written it."""

import json
import math
from pathlib import Path

import pytest

from check_metrics import ConvergeError
from harness.execution.run_cache import RunCache
from harness.recipe.project import Project
from harness.tools.bisect.spending import Account

SCORE = 'mean(data["reward"], last=5) > 0.9'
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


def test_version_1_is_read_whole_and_keeps_its_nan(tmp_path):
    (tmp_path / "state.json").write_text(VERSION_1)
    Account.read(tmp_path).save(tmp_path)
    account = Account.read(tmp_path)
    assert (account.runs, account.gpu_hours) == (2, 2.5)
    assert math.isnan(account.ended[0].values["s"])
    assert account.under_way[0].run_dir == "/runs/2"
    assert json.loads((tmp_path / "state.json").read_text())["worse"][0]["direction"] == -1


def test_a_bisection_goes_on_from_the_scores_that_version_1_stored(repo, bisect, launcher):
    shas = repo.history({}, {}, {"reward": 0.5})
    repo.recipe()
    folder = Path(bisect("--max-runs", 0, exits=3).folder)
    runs = [
        {
            "commit": sha,
            "outcome": "scored",
            "run_dir": f"/{sha}/{n}",
            "values": {SCORE: at + n / 1e3},
        }
        for sha, at in ((shas[0], 0.95), (shas[2], 0.5))
        for n in range(5)
    ]
    stored = {"format_version": 1, "probes": runs, "pending": [{"commit": shas[1]}]}
    (folder / "state.json").write_text(json.dumps(stored))
    found = bisect()
    assert (found.culprit, found.runs) == (shas[2], 10 + len(launcher.jobs))
    assert {run["commit"] for run in found.probes[10:]} == {shas[1]}


def test_one_call_at_a_time_holds_a_series(tmp_path, launcher):
    one, other = (RunCache(Project(tmp_path), launcher, "bisect-one") for _ in range(2))
    refused = pytest.raises(ConvergeError, match="Another call is running this bisection")
    with one.held("bisection"), refused, other.held("bisection"):
        pass
