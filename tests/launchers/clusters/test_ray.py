import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

HOSTILE = "a b'; touch pwned; \"$(id)`id` ${HOME} \\ \n"
ADDRESS = "http://127.0.0.1:8265"
DRIVER = """
import json, os, sys, ray

@ray.remote(num_gpus=2, num_cpus=0)
def train(path):
    import uploaded
    with open(path, "w") as log:
        row = {"gpus": len(ray.get_gpu_ids()), "told": int(os.environ["TOLD"])}
        print(json.dumps({"step": 1, "code": uploaded.VALUE, **row}), file=log)

ray.get(train.remote(sys.argv[1] + "/log.jsonl"))
"""


@pytest.fixture
def lab(make_lab, ray_cluster, request):
    lab = make_lab(ray_cluster, ray_cluster.hidden / request.node.name[:30])
    settings = {"address": ADDRESS, "scratch": str(ray_cluster.folder / "scratch")}
    site = {"launcher": "ray", "poll": "0.3s", "max_retries": 0}
    lab.use_ray = lambda **more: lab.site(**site, ray=settings | more)
    lab.use_ray()
    return lab


def statuses(ray_cluster, name):
    script = (
        "from harness.launchers.ray_jobs.api import JobsApi\n"
        f"for id_, job in JobsApi({ADDRESS!r}).jobs().items(): print(id_, job['status'])"
    )
    lines = ray_cluster.run(sys.executable, "-c", script).splitlines()
    return [line.split()[1] for line in lines if line.startswith(f"converge-{name}-")]


def test_code_goes_out_and_logs_and_metrics_come_back(lab, ray_cluster):
    seen = f"assert not os.listdir({str(ray_cluster.hidden)!r})"
    show = "print(repr(os.environ['TEXT'])); sys.stdout.buffer.write(b'\\xff\\n')"
    lab.recipe("good", {1: seen, 2: show, 3: "await_file('go')"}, gpus=1, env={"TEXT": HOSTILE})
    daemon = "import subprocess as s; s.Popen(['tail', '-f', log], start_new_session=True)"
    lab.recipe("slow", {1: daemon, 2: "await_file('never')"}, timeout="3s")
    lab.recipe("crash", {2: "(run_dir / 'sglang-1.log').write_text('why'); raise MemoryError"})
    lab.recipe("parts", {3: "sys.exit(0)"}, segments=2)
    evaluate = [
        "sh",
        "-c",
        """test -e "$0/a" && echo '{"score": 1}' >"$0/e.json\"""",
        "{{ run_dir }}",
    ]
    stages = {"setup": [["touch", "{{ run_dir }}/a"]], "after": evaluate, "after_metrics": "e.json"}
    lab.recipe("staged", checks=['data["score"] == 1'], **stages)
    lab.recipe("huge", gpus=8)
    lab.recipe("forks", {3: "os.fork() and os._exit(0); os.setsid(); time.sleep(2)"})
    call = lab.start("run", "--json")
    lab.await_log("awaiting go", "good")  # While the job runs.
    lab.open_gate("go")
    runs = lab.records(call, exits=3)

    assert {name: (run["status"], run["cause"]) for name, run in runs.items()} == {
        "good": ("pass", None),
        "slow": ("incomplete", "timeout"),
        "crash": ("incomplete", "out of memory"),
        "parts": ("pass", None),
        "forks": ("incomplete", "still writing"),
        "staged": ("pass", None),
        "huge": ("incomplete", "cannot run here"),
    }
    assert repr(HOSTILE) in lab.log("good")
    assert "GPUs [0]" in lab.log("good") or "GPUs [1]" in lab.log("good")
    assert "from step 4" in lab.log("parts")
    assert Path(runs["crash"]["run_dir"], "sglang-1.log").read_text() == "why"
    assert "has 2 on 1 node" in runs["huge"]["problems"][0]
    assert "tail" not in ray_cluster.run("ps", "-eo", "comm").split()


def test_a_driver_waits_for_the_gpus_and_its_workers_get_the_code(lab, ray_cluster):
    lab.recipe("a-first", {1: "await_file('go')"}, gpus=1)
    (lab.root / "driver.py").write_text(DRIVER)
    (lab.root / "uploaded.py").write_text("VALUE = 5")
    to_workers = json.dumps({"runtime_env": {"env_vars": {"TOLD": "3"}}})
    lab.recipe(
        "driver",
        steps=1,
        gpus=2,
        env={"RAY_JOB_CONFIG_JSON_ENV_VAR": to_workers},
        command=["{{ python }}", "driver.py", "{{ run_dir }}"],
        checks=['data["gpus"][1] == 2 and data["told"][1] == 3 and data["code"][1] == 5'],
    )
    call = lab.start("run", "--json")
    lab.await_log("awaiting", "a-first")
    assert statuses(ray_cluster, "driver") == []
    (lab.root / "uploaded.py").write_text("VALUE = 'edited while the job waits'")
    lab.open_gate("go")
    assert lab.records(call)["driver"]["status"] == "pass"


FAILING_DRIVER = """
import sys, ray

ray.init(log_to_driver=False)
ray.get(ray.remote(lambda: print("a worker's last words", file=sys.stderr, flush=True)).remote())
sys.exit(1)
"""
# It wants a key of its own, and refuses the first submission. It loses its answer to the second.
PROXY = """
import http.server, sys, urllib.error, urllib.request

class Proxy(http.server.BaseHTTPRequestHandler):
    submissions = 0

    def answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)) or None
        is_submission = (self.command, self.path) == ("POST", "/api/jobs/")
        Proxy.submissions += is_submission
        if self.headers["Authorization"] != "Bearer proxy-secret":
            return self.reply(403, f"not {self.headers['Authorization']}".encode())
        if is_submission and Proxy.submissions == 1:
            return self.reply(429, b"slow down")
        headers = {name: self.headers[name] for name in ("X-Ray-Authorization", "Content-Type")}
        onward = urllib.request.Request(sys.argv[1] + self.path, body, headers, method=self.command)
        try:
            answer = urllib.request.urlopen(onward)
        except urllib.error.HTTPError as error:
            answer = error
        self.reply(504 if is_submission else answer.status, answer.read())

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = answer

server = http.server.HTTPServer(("127.0.0.1", 8266), Proxy)
print("listening", flush=True)
server.serve_forever()
"""


def test_through_a_flaky_proxy_a_driver_runs_once_and_its_workers_logs_return(lab, ray_cluster):
    ray_cluster.daemon("proxy", sys.executable, "-c", PROXY, ADDRESS)
    lab.wait_until(lambda: "listening" in (ray_cluster.folder / "proxy.out").read_text())
    lab.use_ray(address="http://127.0.0.1:8266", headers={"Authorization": "Bearer ${PROXY_KEY}"})
    (lab.root / "driver.py").write_text(FAILING_DRIVER)
    lab.recipe("fails", env={"RAY_ADDRESS": "auto"}, command=["{{ python }}", "driver.py"])
    lab.env["PROXY_KEY"] = "proxy-secret"
    run = lab.run(exits=3)["fails"]
    assert (run["cause"], statuses(ray_cluster, "fails")) == ("crashed", ["FAILED"])
    (log,) = Path(run["run_dir"], "ray").glob("node-*.log")
    assert "a worker's last words" in log.read_text()
    written = [path for path in lab.root.rglob("*") if path.is_file()]
    assert not [path for path in written if b"proxy-secret" in path.read_bytes()]


def test_a_new_call_picks_jobs_up_and_ctrl_c_stops_them(lab, ray_cluster):
    lab.recipe("kept", {2: "await_file('go')"})
    lab.recipe("dropped", {2: "await_file('never')"})
    first = lab.start("run")
    lab.await_log("awaiting", "kept")
    lab.await_log("awaiting", "dropped")
    lab.kill(first)
    lab.open_gate("go")
    call = lab.start("run")
    lab.wait_until(lab.stored)
    lab.signal(call, signal.SIGINT)
    lab.finish(call, exits=130)
    ends = {run.recipe: (run.status, run.cause) for run in lab.stored()}
    assert ends == {"kept": ("pass", None), "dropped": ("incomplete", "interrupted")}
    assert statuses(ray_cluster, "kept") == ["SUCCEEDED"]
    assert statuses(ray_cluster, "dropped") == ["STOPPED"]
    assert lab.log("kept").count("from step") == 1


def test_a_shared_folder_is_used_in_place(lab, make_lab, ray_cluster):
    shared = make_lab(ray_cluster)
    for each in (shared, lab):
        each.site(launcher="ray", poll="0.3s", ray={"address": ADDRESS, "shared": True})
        each.recipe(at={6: "(run_dir / 'model.pt').touch()"})
    unseen = lab.start("run", "--json")
    assert Path(shared.run()["mine"]["run_dir"], "model.pt").exists()
    assert "turn ray.shared off" in lab.records(unseen, exits=3)["mine"]["problems"][0]


def test_a_control_is_stopped_and_resumed(lab):
    lab.resuming_recipe()
    run = lab.run(exits=1)["mine"]
    assert (run["checks"][0]["parted_at"], run["problems"]) == (4, [])


def test_a_bisect_sends_each_commit_to_the_cluster(lab, ray_cluster):
    lab.recipe(at={1: "reward = float(open('level').read())"})
    git = ["git", "-C", str(lab.root), "-c", "user.name=T", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init"], check=True)
    for level in ("1", "0.5"):
        (lab.root / "level").write_text(level)
        subprocess.run([*git, "add", "level", "train.py"], check=True)
        subprocess.run([*git, "commit", "-m", level], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    ends = "--good", "HEAD~", "--bad", "HEAD"
    call = lab.converge("bisect", "mine", *ends, "--max-runs", "5", "--json", exits=3)
    assert [change["commit"] for change in json.loads(call.stdout)["changes"]] == [head]


def test_a_probed_job_runs_in_a_worktree(lab, check_a_probed_worktree):
    check_a_probed_worktree(lab)


def test_a_wrong_token_or_address_is_explained(lab):
    lab.recipe()
    lab.env["RAY_AUTH_TOKEN"] = "stale"
    assert "RAY_AUTH_TOKEN" in lab.run(exits=3)["mine"]["problems"][0]
    lab.use_ray(address="http://127.0.0.1:9")
    assert "does not answer at http://127.0.0.1:9" in lab.run(exits=3)["mine"]["problems"][0]


def test_a_node_that_dies_is_blamed_on_the_infrastructure(lab, ray_cluster):
    lab.use_ray(gpus=4)
    lab.recipe(at={2: "await_file('never')"}, gpus=3)  # Only the worker has three.
    call = lab.start("run", "--json")
    options = ["--num-cpus=1", "--num-gpus=3", "--dashboard-agent-listen-port=52366"]
    worker = ray_cluster.start_ray("worker", "--address=testhost:6379", *options)
    lab.await_log("awaiting")
    for process in [worker(), *worker().children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    run = lab.records(call, exits=3)["mine"]
    assert (run["cause"], run["infrastructure"]) == ("node lost", True)
