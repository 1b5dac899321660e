"""Real Slurm and Ray, each in namespaces of its own, from which nothing else can be reached."""

import getpass
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from harness.launchers.node.hardware import models_in_use

# As the first process of its namespace it takes every other with it, when its input closes.
INIT = "import signal as s, sys; s.signal(s.SIGCHLD, s.SIG_IGN); print(); sys.stdin.read()"
OWN_ADDRESS = "192.0.2.1"  # It exists only inside the namespace.


class Host:
    """A network with no way out, a process tree and a scratch folder."""

    def __init__(self):
        # Socket paths must be short, and pytest's folders are not.
        self.folder = Path(tempfile.mkdtemp(prefix="ch-", dir="/tmp"))
        self.folder.chmod(0o755)
        inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        dropped = ("CONVERGE_", "RAY_", "SLURM_", "CUDA_")
        self.env = {k: v for k, v in inherited.items() if not k.startswith(dropped)}
        folders = [
            self.folder / "bin",
            Path(sys.executable).parent,
            os.environ["PATH"],
            "/usr/sbin",
        ]
        self.env["PATH"] = os.pathsep.join(map(str, folders))
        spaces = ["--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self._holder = subprocess.Popen(
            ["unshare", *spaces, sys.executable, "-u", "-c", INIT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._daemons = []
        if not self._holder.stdout.readline():
            reason = self._holder.stderr.read().decode().strip()
            self.close()
            pytest.skip(f"No network namespace can be made here: {reason}")
        (init,) = psutil.Process(self._holder.pid).children()
        self._enter = ["nsenter", f"--target={init.pid}", "--net", "--uts", "--pid", "--mount"]
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{OWN_ADDRESS} testhost\n")
        self.run("mount", "--bind", self.folder / "hosts", "/etc/hosts")
        self.run("hostname", "testhost")
        self.run("ip", "link", "set", "lo", "up")
        # Slurm resolves no name on a host that has only loopback. Both ends stay inside.
        self.run("ip", "link", "add", "near", "type", "veth", "peer", "name", "far")
        self.run("ip", "address", "add", f"{OWN_ADDRESS}/32", "dev", "near")
        self.run("ip", "link", "set", "near", "up")
        self._keep_ray_to_itself()

    def inside(self, *command, cwd="/"):
        return [*self._enter, "env", f"--chdir={cwd}", *map(str, command)]

    def run(self, *command, check=True):
        done = subprocess.run(self.inside(*command), env=self.env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def daemon(self, name, *command):
        """Returns a function that gives the daemon's process, as seen from outside."""
        with (self.folder / f"{name}.out").open("a") as log:
            started = subprocess.Popen(self.inside(*command), env=self.env, stdout=log, stderr=log)
        self._daemons.append(started)
        return lambda: psutil.Process(started.pid).children()[0]

    def close(self):
        self._holder.communicate()
        for daemon in self._daemons:
            daemon.wait()
        for log in self.folder.glob("*.out"):
            print(log.name, log.read_text()[-2000:])
        shutil.rmtree(self.folder, ignore_errors=True)

    def _keep_ray_to_itself(self):
        """By default Ray reports usage, and asks cloud metadata addresses about its host."""
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.env |= {
            "HOME": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
            # On a busy machine, Ray would otherwise start without its dashboard.
            "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
            "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
            "RAY_worker_niceness": "0",
            "RAY_TMPDIR": str(self.folder),
        }
        shim = self.folder / "bin" / "ray"
        shim.parent.mkdir()
        small = "--resources='{\"TPU\": 0}' --object-store-memory=80000000"
        small += f" --node-ip-address={OWN_ADDRESS}"
        shim.write_text(
            '#!/bin/sh\ncase "$*" in *--head*) set -- "$@" $HEAD_OPTIONS;; esac\n'
            f'exec {sys.executable} -m ray.scripts.scripts "$@" {small}\n'
        )
        shim.chmod(0o755)


def start_host(*programs):
    for program in ("unshare", "nsenter", "ip", *programs):
        if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"):
            pytest.skip(f"{program} is not installed. Run .ci/install-clusters.")
    return Host()


SLURM_CONF = """
ClusterName=test
SlurmctldHost=testhost(127.0.0.1)
SlurmUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
MessageTimeout=30
KillWait=2
GresTypes=gpu
NodeName=n1 NodeAddr=127.0.0.1 Port=6821 CPUs=20 RealMemory=10000 Gres=gpu:2
NodeName=n2 NodeAddr=127.0.0.1 Port=6822 CPUs=20 RealMemory=10000 Gres=gpu:2
PartitionName=batch Nodes=n1,n2 Default=YES PriorityTier=1
PartitionName=urgent Nodes=n1,n2 PriorityTier=2 PreemptMode=OFF
PartitionName=grace Nodes=n1,n2 PriorityTier=1 GraceTime=300
PartitionName=short Nodes=n1,n2 PriorityTier=1 MaxTime=10
"""


@pytest.fixture(scope="module")
def slurm(wait_until):
    """Two nodes with two pretend GPUs each."""
    host = start_host("munged", "slurmctld", "slurmd", "sbatch")
    try:
        folder = host.folder
        host.env |= {"SLURM_CONF": str(folder / "slurm.conf")}
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, user=getpass.getuser()))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        for name in ("gpu0", "gpu1"):
            (folder / name).touch()
        key = folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(64))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        socket = folder / "munge.socket"
        host.daemon("munged", "munged", "--foreground", "--force", f"--socket={socket}", *files)
        wait_until(socket.exists)
        host.daemon("slurmctld", "slurmctld", "-D")
        for node in ("n1", "n2"):
            host.daemon(node, "slurmd", "-D", "-N", node)
        wait_until(lambda: host.run("sinfo", "-hN", "-o%t", check=False).split() == ["idle"] * 8)
        yield host
    finally:
        host.close()


@pytest.fixture(scope="session")
def needs_ray():
    if not (find_spec("ray") and find_spec("aiohttp")):
        pytest.skip("ray[default] is not installed. It comes with the trainer extra.")


@pytest.fixture(scope="module")
def ray_cluster(needs_ray, wait_until):
    """A head with two pretend GPUs. It cannot see the folder `hidden`, as if it were far away."""
    host = start_host()
    try:
        host.hidden = host.folder / "hidden"
        host.hidden.mkdir()
        host.env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex()}
        blind = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']
        start = [*blind, host.hidden, "ray", "start", "--block"]
        host.start_ray = lambda name, *options: host.daemon(name, *start, *options)
        host.start_ray("head", "--head", "--num-cpus=4", "--num-gpus=2")
        wait_until(lambda: "Ray runtime started" in (host.folder / "head.out").read_text(), 360)
        yield host
    finally:
        host.close()


IN_A_WORKTREE = """
import dataclasses, json, os, time
from harness.plugins import find_plugin
from harness.recipe.project import Project
from harness.recipe.tree import TreeCopy
from harness.runs.plan import plan_run
from harness.runs.relocation import relocated

project = Project()
job = plan_run(project.catalog.one("mine"), project, run_dir=project.home / "runs/mine/1").job
job = relocated(job, TreeCopy(project.root, project.home / "trees/run-1/base", project.home))
hook = job.run_dir / "probe" / "code" / "sitecustomize.py"
hook.parent.mkdir(parents=True)
hook.write_text(
    "import os, sys\\n"
    "with open(os.environ['CONVERGE_RUN_DIR'] + '/probe/seen.npy', 'a') as file:\\n"
    "    print(os.environ['SECRET'] == 'hunter' + '2', file=file)\\n"
)
os.environ["SECRET"] = "hunter" + "2"
env = job.env | {"PYTHONPATH": f"{hook.parent}:{job.env['PYTHONPATH']}"}
files = ("probe/code/sitecustomize.py",)
job = dataclasses.replace(job, env=env, files=files, pass_env=("SECRET",))
launcher = find_plugin("launcher", project.site.launcher)(project)
handle = launcher.submit(job)
while (state := launcher.poll([handle])[0]).phase != "ended":
    time.sleep(0.1)
print(json.dumps([str(job.run_dir), state.failure, state.ran_on]))
"""


@pytest.fixture
def check_a_probed_worktree():
    """Launches a job as a comparison does: in another commit's tree, with a hook on its path."""

    def check(lab):
        lab.recipe(at={1: "import side; print('this is', side.NAME)"})
        (lab.root / "side.py").write_text("NAME = 'base'")
        git = ["git", "-C", str(lab.root), "-c", "user.name=T", "-c", "user.email=t@example.com"]
        for words in ("init", "add .", "commit -m base", "worktree add .converge/trees/run-1/base"):
            subprocess.run([*git, *words.split()], check=True, capture_output=True)
        (lab.root / "side.py").write_text("NAME = 'head'")
        run_dir, failure, ran_on = lab.python(IN_A_WORKTREE)
        assert (failure, [ran_on]) == (None, models_in_use(uses_gpus=False))
        assert "this is base" in lab.log()
        assert Path(run_dir, "probe", "seen.npy").read_text() == "True\n"
        written = [path for path in Path(run_dir).rglob("*") if path.is_file()]
        assert not [path for path in written if b"hunter2" in path.read_bytes()]

    return check
