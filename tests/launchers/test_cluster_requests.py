"""What Slurm and Ray are asked for, and what is made of their answers."""

import http.server
import json
import os
import subprocess
import sys
import threading
from dataclasses import replace

import pytest

from harness.errors import ConfigError
from harness.launchers import cluster
from harness.launchers.base import Job, JobState, LauncherError, diagnose
from harness.launchers.ray_jobs.launcher import RayLauncher
from harness.launchers.slurm import commands
from harness.launchers.slurm.chain import Chain
from harness.launchers.slurm.commands import ListedJob, sinfo
from harness.launchers.slurm.requests import request_for
from harness.launchers.slurm.scripts import Scripts, folder_of
from harness.recipe.project import Project
from harness.recipe.site.clusters import SlurmSettings

SINFO = """\
gpu*|128|1000000|gpu:h100:8(S:0-1),shard:64|4:00:00|1-16
gpu*|64|1000000|gpu:a100_3g.20gb:4(S:0),gpu:a100:4(S:1)|4:00:00|1-16
small|20+|10000+|gpu:2|infinite|1-infinite
cpu|256|500000|(null)|1-00:00:00|1
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SBATCH_", "RAY_", "CONVERGE_"))]:
        monkeypatch.delenv(name)
    return Job("mine", ["train"], {}, tmp_path, tmp_path, tmp_path / "run.log", 1, 2, 60)


@pytest.fixture
def ask(job, monkeypatch):
    def call(command, *_, **__):
        if "--account=strict" in command and "--test-only" in command:
            raise LauncherError("--mem is not allowed here.")
        return SINFO

    def ask(directives="", job=job, **given):
        settings = SlurmSettings(**given)
        script = Scripts(settings, job.cwd).for_sbatch(job, 1) + directives
        return request_for(job, script, settings, sinfo)

    monkeypatch.setattr(commands, "_call", call)
    return ask


@pytest.mark.parametrize(
    ("given", "options"),
    [
        ({}, "--cpus-per-task=14 --mem=225000M"),
        ({"partition": "small"}, "--cpus-per-task=18 --mem=9000M"),
        ({"directives": "#SBATCH -p small -c 3"}, "--mem=9000M"),
        ({"partition": "cpu"}, ""),
        ({"cpus_per_gpu": 6, "memory_per_gpu": "40 GB"}, "--cpus-per-task=12 --mem=80G"),
        ({"cpus_per_gpu": 0, "memory_per_gpu": 0}, ""),
        ({"options": ["--exclusive", "--mem-per-gpu=1G"]}, "--exclusive --mem-per-gpu=1G"),
        ({"options": ["--account=strict"]}, "--account=strict"),
    ],
)
def test_a_gpu_job_asks_for_cpus_and_memory_unless_the_site_has(ask, given, options):
    assert " ".join(ask(**given).options) == options


def test_a_job_without_gpus_asks_only_for_what_the_site_sets(ask, job):
    assert ask(job=replace(job, gpus=0)).options == []
    asked = ask(job=replace(job, gpus=0), cpus=4, memory="8G", cpus_per_gpu=9)
    assert asked.options == ["--cpus-per-task=4", "--mem=8G"]


def test_sbatch_variables_only_fill_in_what_is_not_set(ask, monkeypatch):
    for name in ("ACCOUNT", "QOS", "TIMELIMIT", "GPUS_PER_NODE", "MEM_PER_CPU", "CPUS_PER_GPU"):
        monkeypatch.setenv(f"SBATCH_{name}", "1")
    request = ask(account="rl", cpus_per_gpu=2)
    dropped = {"ACCOUNT", "TIMELIMIT", "GPUS_PER_NODE", "CPUS_PER_GPU"}
    assert request.unset == {f"SBATCH_{name}" for name in dropped}
    assert request.options == ["--cpus-per-task=4"]


def test_variables_to_pass_on_get_through_a_sites_export_list_and_pyxis(ask, job):
    job = replace(job, gpus=0, pass_env=("HF_TOKEN",))
    assert ask(job=job, options=["--export=PATH"]).options == ["--export=PATH,HF_TOKEN"]
    assert "--container-env=HF_TOKEN " in Scripts(SlurmSettings(container="x"), job.cwd).render(job)


@pytest.mark.parametrize(
    ("reason", "partition", "is_hopeless"),
    [
        ("PartitionNodeLimit", "a", True),
        ("QOSMaxGRESPerJob", "a", True),
        ("AssocMaxWallDurationPerJobLimit", "a", True),
        ("PartitionTimeLimit", "a,b", False),
        ("QOSMaxGRESPerUser", "a", False),
        ("QOSMaxJobsPerUserLimit", "a", False),
        ("ReqNodeNotAvail, Reserved for maintenance", "a", False),
    ],
)
def test_only_a_pending_reason_that_cannot_pass_is_hopeless(job, reason, partition, is_hopeless):
    listed = [
        ListedJob("8", "PENDING", 0, "Dependency"),
        ListedJob("7", "PENDING", 0, reason, partition),
    ]
    assert bool(Chain(job, listed).why_it_cannot_start) == is_hopeless


def test_a_container_runs_its_own_python(job):
    command = ["sh", "-c", f'echo {sys.executable} "$0" $PYTHON', sys.executable]
    job = replace(job, command=command, env={"PYTHON": sys.executable}, gpus=0)
    for settings, python in (({}, "python3"), ({"python": "/opt/py"}, "/opt/py")):
        Scripts(SlurmSettings(container="image", **settings), job.cwd).write(job)
        printed = subprocess.check_output(["bash", folder_of(job) / "command.sh"], text=True)
        assert printed.split() == [python] * 3


def test_the_wait_is_limited_only_while_none_of_our_jobs_runs(job):
    class Stuck(cluster.ClusterLauncher):
        missing_requirement = enqueue = lambda *_: None
        stopped, first = [], JobState("running")

        def look(self, handles):
            waiting = JobState("queued", waiting_for="a node")
            return [self.first if handle == both[0] else waiting for handle in handles]

        def stop(self, handles):
            self.stopped += handles

    launcher = Stuck(poll_seconds=0, max_wait=1e-9)
    both = [launcher.submit(replace(job, launch=number)) for number in (1, 2)]
    assert [launcher.poll(both)[1].phase for _ in range(3)] == ["queued"] * 3
    launcher.first = JobState("ended")
    launcher.poll(both)
    assert "of waiting for a node" in launcher.poll(both)[1].failure
    assert launcher.stopped == both[1:]


@pytest.fixture
def dashboard(job, monkeypatch):
    """Stands in for a cluster of two GPUs. It first gives the `faults` that a path has."""
    node = {"node_id": "1", "node_ip": "a", "state": "ALIVE", "resources_total": {"GPU": 2}}
    answers = {"GET /api/v0/nodes": {"data": {"result": {"result": [node]}}}, "GET /api/jobs/": []}

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            call = f"{self.command} {self.path.partition('?')[0]}"
            server.calls.append(call)
            server.headers = self.headers
            usual = [(200, json.dumps(answers.get(call, {})))]
            status, body = (server.faults.get(call) or usual).pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_POST = answer

    def launcher(**settings):
        ray = {"address": f"http://127.0.0.1:{server.server_port}", "shared": True, **settings}
        (job.cwd / "converge.yaml").write_text(json.dumps({"poll": "0.001s", "ray": ray}))
        made = RayLauncher(Project(job.cwd))
        made.poll_seconds = 0
        return made

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.faults, server.launcher = [], {}, launcher
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_ray_is_asked_again_after_a_passing_refusal_but_not_after_a_final_one(job, dashboard):
    job = replace(job, gpus=0)
    handle = cluster.handle_of(job)
    relayed = (
        "Traceback\nRuntimeError: Request failed with status code 400: Traceback\nValueError: "
    )
    dashboard.faults = {
        "GET /api/v0/nodes": [(503, "starting")] * 5,
        "POST /api/jobs/": [
            (500, "No available agent to submit job, please try again later."),
            (500, f"{relayed}Job with submission_id {handle} already exists. Use another.\n.\n"),
            (500, f"{relayed}bad runtime_env\n.\n"),
        ],
    }
    launcher = dashboard.launcher()
    assert launcher.missing_requirement(job) is None
    launcher.submit(job)
    assert "to take it (Ray at" in launcher.poll([handle])[0].waiting_for
    assert launcher.poll([handle])[0].waiting_for == "Ray to place it"
    for other, reason in (
        ({"launch": 2}, "bad runtime_env"),
        ({"launch": 3, "gpus": 8}, "has 2 on"),
    ):
        handle = launcher.submit(replace(job, **other))
        assert reason in launcher.poll([handle])[0].failure
    assert dashboard.calls.count("POST /api/jobs/") == 3


def test_headers_come_from_the_environment_and_are_never_repeated(job, dashboard, monkeypatch):
    headers = {"Cookie": "session=${SESSION}"}
    assert "variable SESSION" in diagnose(dashboard.launcher(headers=headers), job)[0]
    monkeypatch.setenv("SESSION", "very-secret\n")
    monkeypatch.setenv("RAY_JOB_HEADERS", '{"x-team": "rl"}')
    assert diagnose(dashboard.launcher(headers=headers), job) == []
    assert [dashboard.headers[name] for name in ("Cookie", "X-Team")] == [
        "session=very-secret",
        "rl",
    ]
    dashboard.faults = {"GET /api/v0/nodes": [(403, "very-secret has expired")]}
    assert "*** has expired" in diagnose(dashboard.launcher(headers=headers), job)[0]
    assert "POST /api/jobs/" not in dashboard.calls
    with pytest.raises(ConfigError, match="is a secret") as refusal:
        dashboard.launcher(headers={"Authorization": "Bearer very-secret"})
    assert "very-secret" not in str(refusal.value)


def test_a_job_may_name_its_own_node_and_image(ask, job):
    own = replace(job, node="gpu7", container="old.sqsh")
    assert "--nodelist=gpu7" in ask(job=own).options
    script = Scripts(SlurmSettings(container="new.sqsh"), job.cwd).render(own)
    assert "--container-image=old.sqsh" in script
