import json

import pytest

from harness.ci.nightly import store_branch
from harness.recipe.project import Project
from harness.runs.store import open_store

from .workbench import converge, git


@pytest.fixture(autouse=True)
def branch(repo, monkeypatch):
    monkeypatch.setenv("CONVERGE_STORE_BRANCH", "converge-store")
    repo.recipe("a")
    repo.commit()


def kept(repo):
    """Oldest first."""
    return store_branch.with_store(Project(), lambda kept: open_store(kept).runs())[::-1]


def test_nights_outlast_their_runners_in_one_commit_of_several_parts(repo, monkeypatch):
    monkeypatch.setattr(store_branch, "PART_BYTES", 20_000)
    repo.night()
    repo.night(REWARD=0.5)
    assert not (repo.root / ".converge").exists()
    git(repo.scratch, "clone", "--quiet", str(repo.origin), "elsewhere")
    monkeypatch.chdir(repo.scratch / "elsewhere")
    assert [run.status for run in kept(repo)] == ["pass", "fail"]
    assert git(repo.origin, "rev-list", "--count", "converge-store") == "1"
    assert len(git(repo.origin, "ls-tree", "converge-store").splitlines()) > 1


def test_a_job_that_loses_the_race_starts_again_and_nothing_is_lost(repo):
    repo.night()
    (first,) = kept(repo)
    calls = []

    def distrust_while_another_night_is_stored(kept):
        calls.append(len(open_store(kept).runs()))
        open_store(kept).set_distrust(first.id, "odd")
        if len(calls) == 1:
            repo.night()

    store_branch.with_store(Project(), distrust_while_another_night_is_stored)
    assert calls == [1, 2]
    assert [run.distrusted for run in kept(repo)] == ["odd", None]


def test_other_commands_reach_the_store_and_reading_pushes_nothing(repo, capfd):
    repo.night()
    tip = git(repo.origin, "rev-parse", "converge-store")
    capfd.readouterr()
    assert converge("nightly", "with-store", "--", "history", "--json").code == 0
    (record,) = json.loads(capfd.readouterr().out)
    assert git(repo.origin, "rev-parse", "converge-store") == tip
    words = ["store", "distrust", record["id"], "--reason", "bad node"]
    assert converge("nightly", "with-store", "--", *words).code == 0
    assert kept(repo)[0].distrusted == "bad node"


def test_a_branch_of_code_is_never_overwritten(repo, monkeypatch):
    git(repo.root, "push", "--quiet", "origin", "main")
    repo.plan()
    monkeypatch.setenv("CONVERGE_STORE_BRANCH", "main")
    result = repo.collect()
    assert result.code == 2 and "not a store" in result.err
    assert git(repo.origin, "rev-parse", "main") == git(repo.root, "rev-parse", "main")


def test_a_store_out_of_reach_is_not_taken_for_an_empty_one(repo):
    repo.origin.rename(repo.scratch / "gone")
    result = converge("nightly", "plan", "--suite", "nightly", "--out", "plan")
    assert result.code == 2 and "cannot be used" in result.err


def test_a_refused_push_is_an_error(repo):
    hook = repo.origin / "hooks" / "pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    result = repo.night()
    assert result.code == 2 and "force-push" in result.err


def test_a_database_url_is_used_in_place_of_the_branch(repo, monkeypatch):
    monkeypatch.setenv("CONVERGE_STORE", f"sqlite:///{repo.scratch}/server.db")
    assert repo.night().code == 0
    assert len(repo.stored()) == 1
    assert git(repo.origin, "for-each-ref") == ""
