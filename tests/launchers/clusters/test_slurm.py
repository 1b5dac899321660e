import json
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

HOSTILE = "a b'; touch pwned; \"$(id)`id` \\ %j\n#SBATCH --partition=none\n"


@pytest.fixture
def lab(make_lab, slurm, tmp_path):
    lab = make_lab(slurm, tmp_path / "a $folder's 100%j")
    lab.site(launcher="slurm", poll="0.3s")
    yield lab
    slurm.run("scancel", "--me")


def queue(slurm, columns="%T", *options):
    return slurm.run("squeue", "--noheader", f"--format={columns}", *options).splitlines()


def wrap(lab, program, script):
    """Puts a script in front of one of Slurm's programs, which it can call as `real`."""
    path = lab.root / "bin" / program
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\nreal() {{ {shutil.which(program)} "$@"; }}\n{script}\n')
    path.chmod(0o755)
    lab.env["PATH"] = f"{path.parent}:{lab.env['PATH']}"


def jobs_of(slurm, name, columns="%T"):
    lines = queue(slurm, f"%j {columns}", "--states=all")
    return [line.partition(" ")[2] for line in lines if line.startswith(f"converge-{name}-")]


def test_a_suite_is_submitted_at_once_and_each_ending_is_named(lab, slurm):
    wrap(lab, "squeue", f'[ "$SLURM_JOB_ID" ] || echo "$@" >>{lab.gates}/asked; real "$@"')
    wait = "await_file('go')"
    lab.recipe("good", {1: f"{wait}; print(repr(os.environ['TEXT']))"}, env={"TEXT": HOSTILE})
    lab.recipe("bad", {1: f"{wait}; reward = 0.5"}, gpus=2, checks=['data["reward"][6] > 0.9'])
    lab.recipe("crash", {2: f"{wait}; dict()['x']"}, gpus=2)
    lab.recipe("short", {3: f"{wait}; sys.exit(0)"}, gpus=1)
    lab.recipe("slow", {1: "await_file('never')"}, timeout="2s")
    lab.recipe("nan", {1: "loss = float('nan')", 2: "await_file('never')"})
    lab.recipe("huge", gpus=64)
    lab.recipe("forks", {3: f"{wait}; os.fork() and os._exit(0); os.setsid(); time.sleep(2)"})
    call = lab.start("run", "--json")
    lab.wait_until(lambda: any("-slow-" in name for name in queue(slurm, "%j", "--states=all")))
    assert any("-short-" in name for name in queue(slurm, "%j", "--states=PENDING"))
    lab.open_gate("go")
    runs = lab.records(call, exits=1)

    assert {name: (run["status"], run["cause"]) for name, run in runs.items()} == {
        "good": ("pass", None),
        "bad": ("fail", None),
        "crash": ("incomplete", "exception: KeyError"),
        "short": ("incomplete", None),
        "slow": ("incomplete", "timeout"),
        "nan": ("fail", "stopped early"),
        "forks": ("incomplete", "still writing"),
        "huge": ("incomplete", "cannot run here"),
    }
    assert "sbatch said" in runs["huge"]["problems"][0]
    assert {"gres:gpu:1", "gres:gpu:2"} <= set(queue(slurm, "%b", "--states=all"))
    assert repr(HOSTILE) in lab.log("good")
    assert not list(lab.root.rglob("pwned"))
    # Every look asks about all jobs, never about one.
    assert len(set((lab.gates / "asked").read_text().splitlines())) == 1
    assert queue(slurm) == lab.trainers() == []


def test_segments_resume_and_the_chain_ends_without_the_harness(lab, slurm):
    lab.recipe("long", {2: "await_file('never')", 4: "sys.exit(0)"}, timeout="4s", segments=12)
    lab.recipe("crash", {2: "await_file('go'); sys.exit(7)"}, segments=3)
    call = lab.start("run", "--json")
    lab.wait_until(lambda: " ".join(queue(slurm, "%j", "--states=all")).count("-long-") == 12)
    lab.kill(call)
    assert any(line.startswith("afterany:") for line in queue(slurm, "%E"))
    lab.open_gate("go")
    lab.wait_until(lambda: not queue(slurm))
    assert lab.log("long").count("trained") == 1

    runs = lab.run(exits=3)
    assert (runs["long"]["status"], runs["long"]["whole"]) == ("pass", True)
    assert "picked up" in runs["long"]["notes"][0]
    assert set(re.findall(r"from step (\d)", lab.log("long"))) == {"1", "3", "5"}
    assert (runs["crash"]["cause"], lab.log("crash").count("from step")) == ("crashed", 1)
    assert len(lab.run_dirs("long")) == len(lab.run_dirs("crash")) == 1
    assert not list((lab.root / ".converge" / "jobs").iterdir())


def test_ctrl_c_cancels_running_queued_and_picked_up_jobs(lab, slurm):
    for name in ("a", "b", "c"):
        lab.recipe(name, {1: "await_file('never')"}, gpus=2, segments=2)
    first = lab.start("run", "a")
    lab.await_log("awaiting", "a")
    lab.wait_until(lambda: len(queue(slurm)) == 2)
    lab.kill(first)
    call = lab.start("run")
    lab.wait_until(lambda: len(queue(slurm)) == 6)
    lab.await_log("awaiting", "b")
    lab.signal(call, signal.SIGINT)
    lab.finish(call, exits=130)
    assert queue(slurm) == lab.trainers() == []
    assert [(run.status, run.cause) for run in lab.stored()] == [("incomplete", "interrupted")] * 3


def test_a_preempted_run_and_one_on_a_lost_node_are_retried(lab, slurm):
    lab.recipe("mine", {2: "await_file('go')"}, gpus=2)
    call = lab.start("run", "--json")
    lab.await_log("awaiting")
    urgent = ["--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null"]
    slurm.run("sbatch", *urgent, "--wrap=true")
    lab.await_log("awaiting", times=2)
    (node,) = queue(slurm, "%N", "--states=RUNNING", "--partition=batch")
    slurm.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    try:
        lab.await_log("awaiting", times=3)
    finally:
        slurm.run("scontrol", "update", f"NodeName={node}", "State=RESUME")
    lab.open_gate("go")
    assert lab.records(call)["mine"]["status"] == "pass"

    stored = lab.stored()
    assert [(run.status, run.cause, run.infrastructure) for run in stored] == [
        ("incomplete", "preempted", True),
        ("incomplete", "node lost", True),
        ("pass", None, False),
    ]
    assert len({run.seed for run in stored}) == 1
    assert len({run.run_dir for run in stored}) == 3


def test_a_job_that_exits_within_its_grace_time_was_preempted(lab, slurm):
    lab.site(launcher="slurm", poll="0.3s", max_retries=0, slurm={"partition": "grace"})
    # It needs longer to save than a supervisor would give it.
    save = "import signal; signal.signal(15, lambda *_: sys.exit(time.sleep(4) or print('saved')))"
    lab.recipe("saves", {1: save, 6: "await_file('never')"}, gpus=2, setup=[["true"]])
    lab.recipe("dies", {2: "await_file('never')"}, gpus=2)
    call = lab.start("run", "--json")
    for name in ("saves", "dies"):
        lab.await_log("awaiting", name)
    urgent = ["--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null"]
    slurm.run("sbatch", *urgent, "--wrap=true")
    runs = lab.records(call, exits=3).values()
    assert [(run["cause"], run["infrastructure"]) for run in runs] == [("preempted", True)] * 2
    assert "saved" in lab.log("saves")


def test_a_job_that_cannot_start_is_given_up_with_its_reason(lab, slurm):
    settings = {"partition": "short", "options": ["--begin=now+1day"], "max_wait": "2s"}
    lab.site(launcher="slurm", poll="0.1s", slurm=settings)
    lab.recipe("later")
    assert "2s of waiting for Slurm job" in lab.run(exits=3)["later"]["problems"][0]
    lab.site(launcher="slurm", poll="0.1s", slurm={"partition": "short"})
    lab.recipe("too-long", timeout="1h", segments=2)
    (problem, *_) = lab.run("too-long", exits=3)["too-long"]["problems"]
    assert "can never start" in problem and "Lower the recipe's timeout" in problem
    assert queue(slurm) == []


DIAGNOSE = """
import json
from harness.launchers.base import diagnose
from harness.launchers.slurm.launcher import SlurmLauncher
from harness.recipe.project import Project
from harness.runs.plan import plan_run

project = Project()
jobs = [plan_run(project.catalog.one(name), project).job for name in ("fits", "wide", "endless")]
print(json.dumps([diagnose(SlurmLauncher(project), job) for job in jobs]))
"""


def test_a_diagnosis_asks_slurm_and_submits_nothing(lab, slurm):
    lab.site(launcher="slurm", slurm={"partition": "short"})
    lab.recipe("fits", gpus=2, nodes=2)
    lab.recipe("wide", gpus=3)
    lab.recipe("endless", timeout="1h")
    fits, (wide,), (endless,) = lab.python(DIAGNOSE)
    assert fits == jobs_of(slurm, "fits") == []
    assert "1 x 3 GPUs" in wide
    assert "short has a time limit of 10m" in endless
    assert not (lab.root / ".converge").exists()


def test_a_gpu_job_gets_its_share_of_the_node_whatever_the_variables_say(lab, slurm):
    lab.env |= {"SBATCH_GRES": "gpu:2", "SBATCH_TIMELIMIT": "1", "SBATCH_WAIT": "1"}
    lab.env |= {"SBATCH_EXPORT": "NONE", "SBATCH_PARTITION": "urgent", "SBATCH_ARRAY_INX": "1-3"}
    lab.recipe("shared", {1: "print('cpus', os.environ['SLURM_CPUS_PER_TASK'])"}, gpus=1)
    assert lab.run()["shared"]["status"] == "pass"
    assert jobs_of(slurm, "shared", "%b %l %P %C %m") == ["gres:gpu:1 5:00 urgent 9 4500M"]
    assert "cpus 9" in lab.log("shared")


REFUSING = """
echo >>{0}/calls
case $(wc -l <{0}/calls) in
1) echo "sbatch: error: Unable to contact slurm controller (connect failure)" >&2; exit 1;;
2) real "$@" >/dev/null; echo "sbatch: error: Socket timed out on send/recv" >&2; exit 1;;
3) echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1;;
*) real "$@";;
esac
"""


def test_passing_refusals_are_waited_out_and_no_segment_is_submitted_twice(lab, slurm):
    wrap(lab, "sbatch", REFUSING.format(lab.gates))
    lab.recipe("patient", {3: "await_file('go'); sys.exit(0)"}, segments=2)
    call = lab.start("run", "--json")
    lab.wait_until(lambda: len(jobs_of(slurm, "patient")) == 2)
    # A twin of the first segment, as an sbatch that reached Slurm very late would make.
    (script,) = lab.run_dirs("patient")[0].glob("slurm/1/segment.sh")
    lab.await_log("awaiting", "patient")
    slurm.run("bash", script, 1, 0)
    lab.open_gate("go")
    assert lab.records(call)["patient"]["status"] == "pass"
    assert re.findall(r"from step (\d)", lab.log("patient")) == ["1", "4"]
    assert len(jobs_of(slurm, "patient")) == 2


def test_a_chain_that_someone_cancels_is_not_continued(lab, slurm):
    lab.recipe("mine", {1: "await_file('never')", 2: "await_file('never')"}, segments=3)
    call = lab.start("run", "--json")
    lab.await_log("awaiting")
    slurm.run("scancel", *queue(slurm, "%i", "--states=RUNNING"))
    assert lab.records(call, exits=3)["mine"]["cause"] == "cancelled"
    assert queue(slurm) == []


def test_a_site_template_and_its_settings_reach_slurm(lab, slurm):
    (lab.root / "site.j2").write_text(
        '{% extends "default" %}\n'
        "{% block directives %}#SBATCH --comment=ours\n{% endblock %}\n"
        "{% block setup %}echo set up {{ name }}\n{% endblock %}\n"
    )
    options = ["--cpus-per-task=2"]
    settings = {"template": "site.j2", "partition": "urgent", "account": "rl", "options": options}
    lab.site(launcher="slurm", poll="0.3s", slurm=settings)
    # In one write, or the two nodes' words could interleave.
    show = "sys.stdout.write('node ' + os.environ['SLURM_NODEID'] + chr(10))"
    idle = (
        "sys.exit(0) if os.environ['SLURM_NODEID'] == '1' else os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = ["{{ python }}", "-c", f"import os, sys; {show}; {idle}", "{{ python }}", "train.py"]
    lab.recipe(nodes=2, timeout="61m", command=[*command, "{{ run_dir }}", 6, "{}"])
    assert lab.run()["mine"]["status"] == "pass"
    assert {"set up mine", "node 0", "node 1"} <= set(lab.log().splitlines())
    assert "urgent rl ours 2 4 1:01:00" in queue(slurm, "%P %a %k %D %C %l", "--states=all")


DRIVER = """
import json, os, sys, ray

ray.init()
nodes = sum(node["Alive"] for node in ray.nodes())
with open(sys.argv[1] + "/log.jsonl", "w") as log:
    print(json.dumps({"step": 1, "nodes": nodes}), file=log)
"""


def test_a_ray_driver_gets_one_cluster_over_its_nodes(lab, slurm, needs_ray):
    (lab.root / "driver.py").write_text(DRIVER)
    lab.recipe(
        steps=1,
        nodes=2,
        env={"RAY_ADDRESS": "auto", "HEAD_OPTIONS": "--include-dashboard=false"},
        command=[sys.executable, "driver.py", "{{ run_dir }}"],
        checks=['data["nodes"][1] == 2'],
    )
    run = lab.run()["mine"]
    assert json.loads(Path(run["run_dir"], "metrics.json").read_text()) == {"nodes": {"1": 2}}
    logs = [log.read_text() for log in Path(run["run_dir"]).glob("slurm/1/ray-*/node-*.log")]
    assert ["/raylet.out <==" in log for log in logs] == [True, True]
    lab.wait_until(lambda: "raylet" not in slurm.run("ps", "-eo", "comm"))


def test_a_control_is_stopped_and_resumed(lab):
    lab.resuming_recipe()
    run = lab.run(exits=1)["mine"]
    assert (run["checks"][0]["parted_at"], run["problems"]) == (4, [])


def test_a_probed_job_runs_in_a_worktree(lab, check_a_probed_worktree):
    check_a_probed_worktree(lab)
