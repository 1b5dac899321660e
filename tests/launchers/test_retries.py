"""What a call makes of a cluster's answers. The cluster is scripted, to give any answer at will."""

import io
import json
import subprocess
from dataclasses import replace

import pytest
from rich.console import Console

from check_metrics import History
from harness.execution import runner
from harness.execution.budget import Budget
from harness.execution.session import Session
from harness.launchers import cluster, endings
from harness.launchers.base import JobState, LauncherError
from harness.recipe.project import Project
from harness.reports.terminal.progress import Progress
from harness.runs.baselines import pinned
from harness.runs.plan import plan_run

WHOLE, OK = [1.0] * 6, JobState("ended", seconds=3600)
LOST = endings.ended(endings.PREEMPTED, "It was preempted.", 3600)
TIMEOUT = endings.ended(endings.TIMEOUT, "It timed out.", 3600)
SILENT = LauncherError("No answer.")


class Scripted(cluster.ClusterLauncher):
    """Each new job logs the next rewards of the script, and then gives its answer."""

    def __init__(self, *script):
        super().__init__(poll_seconds=0)
        self.script, self.answers = list(script), {}

    def missing_requirement(self, job):
        return None

    def enqueue(self, handle, job):
        if handle not in self.answers:
            rewards, self.answers[handle] = self.script.pop(0)
            rows = [{"step": i, "reward": r, "loss": 1} for i, r in enumerate(rewards, start=1)]
            job.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def look(self, handles):
        if any(self.answers[handle] is SILENT for handle in handles):
            raise SILENT
        return [self.answers[handle] for handle in handles]

    def stop(self, handles):
        pass

    def come_back(self):
        self.answers = {name: OK if a is SILENT else a for name, a in self.answers.items()}


@pytest.fixture
def call(lab, monkeypatch):
    monkeypatch.setattr(runner, "CLUSTER_POLL_SECONDS", 0)
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0)
    for name in ("CONVERGE_HOME", "CONVERGE_STORE", "CONVERGE_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    lab.recipe(gpus=2)

    def run(launcher, seed=None, **options):
        project = Project(lab.root)
        plan = plan_run(project.catalog.one("mine"), project, seed)
        run.said = io.StringIO()
        session = Session(
            project, launcher, Progress(Console(file=run.said)), at_once=None, **options
        )
        (outcome,) = session.run([plan])
        assert outcome.record.id == plan.id
        return outcome.record

    return run


def test_retries_run_out_and_every_attempt_is_kept(lab, call):
    # With no max_steps, these halves would fail the mean if they were judged.
    lab.recipe(max_steps=None)
    record = call(Scripted(*[([0.1, 0.2], LOST)] * 3))
    assert (record.status, record.infrastructure) == ("incomplete", True)
    assert [(run.status, run.cause) for run in lab.stored()] == [("incomplete", "preempted")] * 3


@pytest.mark.parametrize(
    ("rewards", "ending", "status"),
    [
        ([0.0] * 6, OK, "fail"),
        ([0.0] * 6, LOST, "fail"),
        ([1, 1, 1, 1, float("nan")], LOST, "fail"),
        ([1], TIMEOUT, "incomplete"),
        ([1], endings.ended(endings.CRASHED, "It crashed."), "incomplete"),
    ],
)
def test_what_may_be_the_commits_fault_is_not_retried(lab, call, rewards, ending, status):
    record = call(Scripted((rewards, ending)))
    assert (record.status, record.infrastructure, len(lab.stored())) == (status, False, 1)


def test_retries_are_paid_from_the_budget(lab, call):
    record = call(Scripted(([1], LOST), ([1], LOST)), budget=Budget("the.key", left=3))
    assert "would cost 2.0 GPU-hours more" in record.notes[-1]
    assert len(lab.stored()) == 2


def test_a_lost_segment_is_given_back_and_the_last_one_ends_the_run(lab, call):
    lab.recipe(gpus=2, segments=2)
    record = call(Scripted(([1], LOST), ([1, 1], TIMEOUT), (WHOLE, OK)))
    assert (record.status, record.gpu_hours, len(lab.run_dirs())) == ("pass", 6, 1)
    chain = replace(TIMEOUT, segment=2, segments_lost=1)
    assert call(Scripted(([1], chain), (WHOLE, OK))).status == "pass"
    short = call(Scripted(([1], TIMEOUT), ([1, 1], OK)))
    assert (short.status, short.problems) == ("incomplete", ["The run stopped at step 2 of 6."])


def abandon(call, launcher, **options):
    with pytest.raises(cluster.ClusterUnreachable, match="Repeat the call"):
        call(launcher, **options)
    launcher.come_back()


def test_only_a_run_of_the_same_commit_and_seed_is_picked_up(lab, call):
    def commit():
        author = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        subprocess.run(
            ["git", *author, "commit", "-qm.", "--allow-empty"], cwd=lab.root, check=True
        )

    subprocess.run(["git", "init", "-q"], cwd=lab.root, check=True)
    commit()
    launcher = Scripted((WHOLE, SILENT), ([0] * 6, OK), (WHOLE, SILENT), ([0] * 6, OK))
    abandon(call, launcher, seed=1)
    assert call(launcher, seed=2).status == "fail"
    assert (call(launcher).seed, len(lab.stored())) == (1, 2)
    abandon(call, launcher)
    commit()
    assert call(launcher).status == "fail"
    assert "left alone" in call.said.getvalue()


def test_a_suspect_is_picked_up_with_its_reruns(lab, call):
    lab.recipe(checks=['not_below_baseline(data["reward"])'])
    project = Project(lab.root)
    healthy = [History({"reward": dict.fromkeys(range(1, 7), 1 + n / 100)}) for n in range(5)]
    pinned.pin(
        plan_run(project.catalog.one("mine"), project), project, healthy, range(5), None, None
    )
    launcher = Scripted(([0.96] * 6, OK), ([0.95] * 6, SILENT), ([0.96] * 6, SILENT))
    abandon(call, launcher)
    assert call(launcher).status == "fail"
    assert sorted(run.attempt for run in lab.stored()) == [0, 1, 2]
    assert len(lab.run_dirs()) == 3


def test_a_short_silence_is_borne(lab):
    project = Project(lab.root)
    lab.recipe()
    job = plan_run(project.catalog.one("mine"), project).job
    job.run_dir.mkdir(parents=True)
    launcher = Scripted((WHOLE, SILENT))
    handle = launcher.submit(job)
    assert "No answer" in launcher.poll([handle])[0].waiting_for
    launcher.come_back()
    launcher.poll_seconds = 3600
    assert launcher.poll([handle]) == [OK]
