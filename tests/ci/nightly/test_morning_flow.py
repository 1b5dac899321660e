# ruff: noqa: F811  (fixtures are imported)
"""A team's week through the real commands, with the store on a PostgreSQL server."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

from harness.ci.notify import notify
from harness.recipe.project import Project
from harness.runs import plan

from ...runs.baselines.test_accept import TRAINER
from ...runs.store.conftest import postgres_socket, url  # noqa: F401
from ..github.test_notify import Webhook
from .workbench import AGAINST_BASELINE, FLOOR, converge


@pytest.fixture
def posts(monkeypatch, repo):
    with ThreadingHTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.posts, server.statuses = [], {}
        monkeypatch.setenv("CONVERGE_WEBHOOK", f"http://127.0.0.1:{server.server_port}/all")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.posts
        server.shutdown()


def morning(repo):
    """The headline, and the recipes under each heading of the first page."""
    done = converge("report", "--out", repo.scratch / "site")
    assert done.code == 0, done.err
    page = (repo.scratch / "site/index.html").read_text()
    sections = re.findall(
        r'<section id="(new|still|missing|fixed|edited|accepted)">(.*?)</section>', page, re.S
    )
    named = {kind: sorted(re.findall(r'data-recipe="(\w+)', text)) for kind, text in sections}
    return done.out.splitlines()[0], named


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_a_red_night_is_told_explained_and_ended_only_by_a_fix_or_an_acceptance(
    repo, url, posts, monkeypatch
):
    monkeypatch.setenv("CONVERGE_STORE", url)
    monkeypatch.setattr(plan, "fresh_seed", iter(range(10_000)).__next__)
    repo.write(".gitignore", ".converge/\nlaunches\n")
    repo.write("train.py", TRAINER.replace("2)\nwith", "2) / 9\nwith"))
    tolerant = AGAINST_BASELINE.replace(")", ", tolerance=0.01)")
    repo.recipe("rolling", max_steps=40, checks=[tolerant], baseline={"nights": 5})
    repo.recipe("floor", max_steps=40, params={"unused": 0}, checks=[FLOOR.replace("0.9", "0.955")])
    repo.commit()
    assert converge("accept", "--reason", "The start", "--seeds", 3).code == 0
    repo.commit()
    assert repo.night().code == 0
    assert morning(repo) == ("Nothing to do: 2 recipes are green on main.", {})

    healthy = Path("train.py").read_text()
    repo.write("train.py", healthy.replace("PACE = 3", "PACE = 12"))
    repo.commit()
    repo.plan()
    printed = repo.run()
    assert repo.collect().code == 1
    red = ("2 of 2 recipes need attention on main.", {"new": ["floor", "rolling"]})
    assert morning(repo) == red
    (run_id,) = re.findall(r"converge explain (\w+)", printed.out + printed.err)[-1:]
    assert "reward left its range" in converge("explain", run_id).out
    with ThreadPoolExecutor(2) as pool:
        assert not any(sent.failures for sent in pool.map(notify, [Project(), Project()]))
    assert len(posts) == 1

    slow = Path("train.py").read_text()
    repo.write("train.py", healthy)
    assert converge("run", "floor", "--trigger", "nightly").code == 0
    repo.write("train.py", slow)
    repo.write(
        "../old/floor/log.jsonl",
        "\n".join(json.dumps({"step": n, "reward": 1}) for n in range(1, 41)),
    )
    assert converge("backfill", "../old").code == 0
    assert converge("prune", "--older-than", "0s", "--store").code == 0
    assert morning(repo) == red

    assert converge("accept", "--reason", "Slower on purpose", "--seeds", 3).code == 1
    assert morning(repo)[1] == {"new": ["floor"], "accepted": ["rolling"]}
    repo.recipe("floor", max_steps=40, params={"unused": 0})
    repo.commit()
    assert repo.night().code == 0
    edited = "1 recipe passed only without the check that failed on main."
    assert morning(repo) == (edited, {"edited": ["floor"]})
    assert (converge("notify").out, len(posts)) == ("There is nothing new to tell.\n", 1)
