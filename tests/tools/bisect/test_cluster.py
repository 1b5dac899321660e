"""A call that loses touch with its cluster, and the call that picks its jobs up."""

import json
import sys

import pytest

from harness.cli.app import main
from harness.execution import runner, session
from harness.launchers.cluster import ClusterLauncher, ClusterUnreachable


class Cluster(ClusterLauncher):
    """It stops answering once it has been given `silent_at` jobs."""

    def __init__(self, instant):
        super().__init__(poll_seconds=0)
        self.instant, self.jobs, self.silent_at = instant, {}, None

    def missing_requirement(self, job):
        return None

    def enqueue(self, handle, job):
        if handle not in self.jobs:
            self.jobs[handle] = self.instant.submit(job)

    def poll(self, handles):
        if len(self.jobs) == self.silent_at:
            raise ClusterUnreachable("It does not answer.")
        return super().poll(handles)

    def look(self, handles):
        return self.instant.poll([self.jobs[handle] for handle in handles])

    def stop(self, handles):
        pass


@pytest.fixture
def cluster(bisect, launcher, monkeypatch):
    made = Cluster(launcher)
    monkeypatch.setattr(session, "make_launcher", lambda project, name: made)
    monkeypatch.setattr(runner, "CLUSTER_POLL_SECONDS", 0)
    return made


@pytest.mark.parametrize("silent_at", [3, 6], ids=["a short run", "a full run"])
def test_a_bisection_picks_up_its_job(repo, bisect, cluster, silent_at):
    shas = repo.history({}, {"reward": 0.5})
    repo.recipe()
    cluster.silent_at = silent_at
    assert bisect("--jobs", 1, steps=12, exits=3).ending == "lost"
    cluster.silent_at = None
    found = bisect("--jobs", 1, steps=12)
    assert "picked up" in found.stderr
    assert (found.culprit, found.runs, len(cluster.jobs)) == (shas[1], 14, 14)


def test_an_audit_picks_up_its_job(repo, cluster, monkeypatch):
    repo.history({})
    repo.recipe()
    fault = {"name": "idle", "mechanism": "m", "report": "r", "set": {"env.IDLE": 1}}
    (repo.root / "faults").mkdir()
    (repo.root / "faults/mine.yaml").write_text(json.dumps([fault]))
    words = ["audit", "--no-compare", "--jobs", "1", "--fail-under", "0"]
    monkeypatch.setattr(sys, "argv", ["converge", *words])
    for cluster.silent_at, status in ((2, 3), (None, 0)):
        with pytest.raises(SystemExit) as leaving:
            main()
        assert leaving.value.code == status
    assert len(cluster.jobs) == 3
