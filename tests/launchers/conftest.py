"""A project whose trainer does what a test tells it to, driven through the real command."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from .. import forked

# It logs `steps` steps, resumes from its own log, and does at each step what `at` says.
TRAINER = """
import json, os, pathlib, sys, time

run_dir, steps, at = pathlib.Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])
log = run_dir / "log.jsonl"
done = len(log.read_text().splitlines()) if log.exists() else 0
gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")
print(f"from step {done + 1} on GPUs [{gpus}]")
reward = loss = 1.0


def await_file(name):
    print("awaiting", name)
    while not (pathlib.Path(os.environ["GATES"]) / name).exists():
        time.sleep(0.05)


for step in range(done + 1, steps + 1):
    with log.open("a") as file:
        print(json.dumps({"step": step, "reward": reward, "loss": loss}), file=file)
    exec(at.get(str(step), ""))
print("trained")
"""


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found


@pytest.fixture(scope="session", name="wait_until")
def wait_until_for_other_conftests():
    return wait_until


class Lab:
    def __init__(self, root, gates, host=None):
        self.root, self.gates, self.host = root, gates, host
        (root / "recipes").mkdir(parents=True)
        (root / "train.py").write_text(TRAINER)
        own = {k: v for k, v in os.environ.items() if not k.startswith("CONVERGE_")}
        self.env = (host.env if host else own) | {"CONVERGE_GPU_LOCKS": str(gates / "locks")}
        self._started = []

    def site(self, **settings):
        (self.root / "converge.yaml").write_text(json.dumps(settings))

    def recipe(self, name="mine", at=None, steps=6, gpus=0, nodes=1, env=None, **changes):
        command = ["{{ python }}", "train.py", "{{ run_dir }}", steps, json.dumps(at or {})]
        keys = {
            "stack": "command",
            "max_steps": steps,
            "timeout": "5m",
            "resources": {"gpus": gpus, "nodes": nodes},
            "env": {"GATES": str(self.gates), **(env or {})},
            "command": command,
            "metrics": "log.jsonl",
            "checks": ['mean(data["reward"], last=2) > 0.9', 'max(data["loss"]) < 2'],
        }
        (self.root / "recipes" / f"{name}.yaml").write_text(json.dumps(keys | changes))

    def resuming_recipe(self):
        """Its control is stopped at step 2. The resumed launch differs from step 4 on."""
        command = ["{{ python }}", "train.py", "{{ run_dir }}", "{{ max_steps }}"]
        self.recipe(
            command=[*command, json.dumps({3: "loss += done"})],
            controls={"resumed": {"stop": {"max_steps": 2}}},
            checks=['matches_control(data, "resumed")'],
        )

    def wait_until(self, condition):
        """Gives up at once if a call that is still awaited has ended."""

        def holds():
            ended = [call for call in self._started if not call.stdout.closed and call.poll()]
            found = condition()
            assert found or not ended, "".join(ended[0].communicate()[::-1])
            return found

        return wait_until(holds)

    def kill(self, call):
        self.signal(call, signal.SIGKILL)
        call.communicate()

    def open_gate(self, name):
        (self.gates / name).touch()

    def start(self, *arguments, module="harness"):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        call = subprocess.Popen(
            self.host.inside(*command, cwd=self.root) if self.host else command,
            cwd=self.root,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started.append(call)
        return call

    def signal(self, call, number):
        process = psutil.Process(call.pid)
        (process.children()[0] if self.host else process).send_signal(number)

    def finish(self, call, exits=0):
        stdout, stderr = call.communicate(timeout=240)
        assert call.returncode == exits, stdout + stderr
        return subprocess.CompletedProcess(call.args, exits, stdout, stderr)

    def converge(self, *arguments, exits=0, module="harness"):
        if self.host:
            return self.finish(self.start(*arguments, module=module), exits)
        done = forked.run(module, arguments, self.root, self.env)
        assert done.returncode == exits, done.stdout + done.stderr
        return done

    def python(self, code):
        """What the code prints as JSON, run where `converge` would be."""
        (self.root / "script.py").write_text(code)
        return json.loads(self.converge(module="script").stdout)

    def records(self, call, exits=0):
        return {record["recipe"]: record for record in json.loads(self.finish(call, exits).stdout)}

    def run(self, *arguments, exits=0):
        printed = self.converge("run", "--json", *arguments, exits=exits).stdout
        return {record["recipe"]: record for record in json.loads(printed)}

    def run_dirs(self, name="mine"):
        return sorted(self.root.glob(f".converge/runs/{name}/*"), key=os.path.getctime)

    def log(self, name="mine"):
        logs = [folder / "run.log" for folder in self.run_dirs(name)]
        return "".join(log.read_text(errors="replace") for log in logs if log.exists())

    def await_log(self, text, name="mine", times=1):
        self.wait_until(lambda: self.log(name).count(text) >= times)

    def stored(self):
        from harness.runs.store import Store

        store = Store(self.root / ".converge" / "store.sqlite")
        return store.records(run.id for run in reversed(store.runs()))

    def trainers(self):
        """The live processes that name this project's runs."""
        listed = psutil.process_iter(["cmdline"])
        runs = str(self.root / ".converge")
        return [p for p in listed if any(runs in word for word in p.info["cmdline"] or [])]

    def close(self):
        for call in self._started:
            if call.poll() is None:
                self.signal(call, signal.SIGTERM)
            if not call.stdout.closed:
                print(*call.communicate())


@pytest.fixture
def make_lab(tmp_path):
    made = []

    def make(host=None, root=None):
        made.append(Lab(root or tmp_path / "project", tmp_path, host))
        return made[-1]

    yield make
    for lab in made:
        lab.close()


@pytest.fixture
def lab(make_lab):
    return make_lab()
