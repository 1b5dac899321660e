"""The real client, against a server on loopback."""

import math
import os
from pathlib import Path

import pytest

from check_metrics import SourceError, check, load
from check_metrics.readers.services import runs_at, wandb_service

wandb = pytest.importorskip("wandb")
from .fake_wandb import FakeWandb  # noqa: E402


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    server = FakeWandb()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name, value in server.environment(tmp_path_factory.mktemp("client")).items():
            patch.setenv(name, value)
        yield server
        server.failing.clear()
        wandb.teardown()
    server.close()


@pytest.fixture
def server(started):
    for kept in (started.runs, started.asked, started.failing):
        kept.clear()
    return started


def rows(count, stride=1):
    """Evaluations come in rows of their own, which a scan by keys would drop."""
    return [
        {"_step": n * stride} | ({"eval/score": n / 4} if n % 100 == 99 else {"reward": n / 8})
        for n in range(count)
    ]


def test_every_row_is_read_whether_exported_or_live(server):
    logged = rows(2500)
    logged[7]["reward"] = logged[2400]["reward"] = math.nan
    logged[2450] |= {"picture": {"_type": "image-file", "width": 3}, "kl": "Infinity"}
    server.add("abc", logged, exported=1700)
    history = load("wandb://team/nightly/abc")
    assert (len(history["reward"]), len(history["eval/score"])) == (2475, 25)
    assert (history["reward"][1698], history["eval/score"][2499]) == (1698 / 8, 2499 / 4)
    assert math.isnan(history["reward"][7]) and math.isnan(history["reward"][2400])
    assert (history["kl"], set(history)) == ({2450: math.inf}, {"reward", "eval/score", "kl"})
    assert history.problems == ()


@pytest.mark.parametrize(("stride", "pages"), [(10**7, 1), (10**8, 3)])
def test_steps_that_count_tokens_take_few_pages(server, stride, pages):
    server.add("abc", rows(50, stride))
    assert len(load(Path("wandb://team/nightly/runs/abc"))["reward"]) == 50
    assert server.asked.count("HistoryPage") == pages


def test_a_run_is_found_by_its_name_and_counted_by_its_own_step(server):
    server.add("abc", [{"_step": n, "train/step": n * 5, "loss": 1.0} for n in range(3)])
    history = load("wandb://team/nightly/name-of-abc", step_key="train/step")
    assert list(history["loss"]) == [0, 5, 10]


@pytest.mark.parametrize(
    "fields", [{"state": "crashed"}, {"state": "running"}, {"historyKeys": {"lastStep": 30}}]
)
def test_a_run_that_is_not_all_there_never_passes(server, fields):
    server.add("abc", rows(20), **fields)
    assert (
        check(load("wandb://team/nightly/abc"), ['max(data["reward"]) > 1']).status == "incomplete"
    )


def test_a_project_lists_its_runs_newest_first_over_several_pages(server):
    for day in (2, 5, 1, 4, 3):
        server.add(f"r{day}", rows(2), createdAt=f"2026-03-0{day}T02:00:00", commit="c" * 40)
    runs = list(runs_at("wandb://team/nightly"))
    assert [(run.started.day, run.commit) for run in runs] == [(5 - n, "c" * 40) for n in range(5)]
    with pytest.raises(SourceError, match=r"several runs: name-of-r5.*wandb://team/nightly/r5"):
        load("wandb://team/nightly")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("wandb://team", "ENTITY/PROJECT/RUN"),
        ("wandb://team/other/abc", "Could not find project other"),
        ("wandb://team/nightly/abc", "has no run with the id or name 'abc'"),
    ],
)
def test_a_wrong_address_says_what_is_wrong(server, address, message):
    with pytest.raises(SourceError, match=message):
        load(address)


def test_a_refusal_and_an_outage_are_errors_and_never_an_empty_history(server, monkeypatch):
    server.add("abc", rows(20))
    server.failing["HistoryPage"] = 403
    with pytest.raises(SourceError, match="WANDB_API_KEY"):
        load("wandb://team/nightly/abc")
    server.failing["HistoryPage"] = 503
    monkeypatch.setattr(wandb_service, "SECONDS_PER_PAGE", 0.3)
    with pytest.raises(SourceError, match="no history came"):
        load("wandb://team/nightly/abc")
