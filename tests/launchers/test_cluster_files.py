"""The files through which jobs on a cluster are described, and report back."""

import json
import subprocess
import zipfile
from io import BytesIO

import pytest

from harness.errors import ConfigError
from harness.launchers.base import Job
from harness.launchers.node.ray_agent import Sender
from harness.launchers.ray_jobs.package import pack
from harness.launchers.ray_jobs.receiver import Receiver
from harness.launchers.slurm.chain import Chain
from harness.launchers.slurm.commands import ListedJob
from harness.launchers.slurm.scripts import Scripts, folder_of
from harness.recipe.site import read_site
from harness.recipe.site.clusters import SlurmSettings

NOTICE = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2027-01-01T00:00:00 {}***\n"


@pytest.fixture
def job(tmp_path):
    job = Job("mine", ["train"], {}, tmp_path, tmp_path, tmp_path / "run.log", 1, 8, 60)
    folder_of(job).mkdir(parents=True)
    return job


@pytest.mark.parametrize(
    ("record", "state", "log", "cause"),
    [
        (None, None, "", "vanished"),
        ({}, None, "", "vanished"),
        ({}, "COMPLETED", "", "killed"),
        ({"format_version": 2, "ending": "exit", "code": 0}, None, "", "vanished"),
        ({"ending": "exit", "code": 0}, None, "", None),
        ({"ending": "exit", "code": 0}, "NODE_FAIL", "", "node lost"),
        ({"ending": "exit", "code": 143}, "PREEMPTED", "", "preempted"),
        ({"ending": "exit", "code": 1}, "OUT_OF_MEMORY", "", "out of memory"),
        ({"ending": "cancelled"}, None, NOTICE.format("DUE TO PREEMPTION "), "preempted"),
        ({"ending": "cancelled"}, None, NOTICE.format("DUE TO TIME LIMIT "), "timeout"),
        ({}, None, NOTICE.format("DUE TO NODE FAILURE, SEE SLURMCTLD LOG "), "node lost"),
        ({}, None, NOTICE.format(""), "cancelled"),
    ],
)
def test_a_slurm_job_ends_well_only_by_its_own_record(job, record, state, log, cause):
    if record is not None:
        written = {"format_version": 1, "job": "7"} | record
        (folder_of(job) / "segment-1").write_text(json.dumps(written))
    job.log.write_text(log)
    ending = Chain(job, [ListedJob("7", state, 5)] if state else []).state()
    assert (ending.phase, ending.cause, ending.failure is None) == ("ended", cause, cause is None)


def test_an_unknown_slurm_state_is_unfinished(job):
    assert Chain(job, [ListedJob("7", "SOMETHING_NEW", 0)]).state().phase == "queued"


def test_container_settings_reach_srun_as_whole_words(job, tmp_path):
    settings = SlurmSettings(container="nvcr.io#a b;$(id)", mounts=["/my data:/data"])
    script = "srun() { printf '%s\\n' \"$@\"; }\n" + Scripts(settings, tmp_path).render(job)
    words = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split(
        "\n"
    )
    assert "--container-image=nvcr.io#a b;$(id)" in words
    assert f"--container-mounts={tmp_path}:{tmp_path},/my data:/data" in words


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "cannot be read"),
        ("{% if %}", "Line 1"),
        ("{{ comand }}", "'comand' is undefined. Its variables: "),
        ("{% extends 'base' %}", "no template base"),
        ("srun true", "never starts the trainer"),
    ],
)
def test_a_faulty_template_is_explained(job, tmp_path, template, message):
    if template:
        (tmp_path / "site.j2").write_text(template)
    with pytest.raises(ConfigError, match=message):
        Scripts(SlurmSettings(template="site.j2"), tmp_path).render(job)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"slurm": {"acount": "x"}}, "Did you mean 'account'"),
        ({"slurm": {"partition": "a\n#SBATCH -x"}}, "is no Slurm name"),
        ({"slurm": {"options": ["--qos high"]}}, "one long option"),
        ({"slurm": {"options": ["--clusters=b"]}}, "SLURM_CLUSTERS"),
        ({"ray": {"address": "head:6379"}}, "Ray's dashboard"),
    ],
)
def test_faulty_site_settings_are_explained(tmp_path, settings, message):
    (tmp_path / "converge.yaml").write_text(json.dumps(settings))
    with pytest.raises(ConfigError, match=message):
        read_site(tmp_path)


def test_files_come_back_from_ray_as_they_grow_change_and_go(tmp_path, capsys):
    far, near = tmp_path / "far" / "logs", tmp_path / "near"
    far.mkdir(parents=True)
    sender = Sender(far.parent, ["logs"])
    for name in ("grows", "changes", "goes", "model.pt"):
        (far / name).write_bytes(b"\xff1")
    sender.send()
    (far / "grows").write_bytes(b"\xff12")
    (far / "changes").write_bytes(b"3")
    (far / "goes").unlink()
    last = json.dumps({"digests": sender.send(), "record": {}})
    log = f"{capsys.readouterr().out}converge-report-v1 {last}\n"

    receiver = Receiver(near)
    for cut in range(len(log) + 1):
        receiver.read(log[:cut])
    arrived = {path.name: path.read_bytes() for path in (near / "logs").iterdir()}
    assert (arrived, receiver.damaged) == ({"grows": b"\xff12", "changes": b"3"}, [])

    with_a_gap = Receiver(tmp_path / "other")
    with_a_gap.read("\n".join(log.split("\n")[3:]))
    assert with_a_gap.damaged == ["logs/grows"]


def test_ray_is_sent_what_git_does_not_ignore(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / "runs").mkdir()
    for name in ("train.py", "secret", "runs/log", ".gitignore"):
        (tmp_path / name).write_text("secret")
    archive = zipfile.ZipFile(BytesIO(pack(tmp_path, leave_out=tmp_path / "runs").archive))
    assert archive.namelist() == [".gitignore", "train.py"]
