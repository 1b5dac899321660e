"""The SGLang sampler, against a stand-in that replays what the real server answered."""

import json
import os
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
from safetensors.torch import load_file

from harness.trainer.errors import TrainerError
from harness.trainer.models.loading import load_model
from harness.trainer.records import Problem, Prompt, Sampling
from harness.trainer.rollout import sglang_client
from harness.trainer.rollout.engine import RolloutEngine

RECORDING = json.loads(Path(__file__).with_name("sglang_recording.json").read_text())
USUAL = {
    "/health_generate": "healthy",
    "/update_weights_from_disk": "updated",
    "/generate": "sampled",
}
PROMPTS = [Prompt(Problem("", ""), tuple(t)) for t in RECORDING["sampled"]["request"]["input_ids"]]
SAMPLING = Sampling(group_size=4, max_tokens=6, temperature=0.7, seed=0)


class Replay(BaseHTTPRequestHandler):
    """Gives the replies in `server.script` first, by name or by status, then the usual ones."""

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        server.requests.append(request)
        name = server.script.pop(0) if server.script else USUAL[self.path]
        if name == "updated" and self.headers["Authorization"] != "Bearer key":
            name = "no key"
        elif name == "updated":
            server.version = request["weight_version"]
            server.weights.append(load_file(Path(request["model_path"]) / "model.safetensors"))
        if name == "hang":
            server.finished.wait()
        if name in ("hang", "hang up"):
            return
        reply = {"status": name, "body": ""} if isinstance(name, int) else RECORDING[name]
        body = json.dumps(reply["body"]).replace('version": "0"', f'version": "{server.version}"')
        self.send_response(reply["status"])
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("SGLANG_ADMIN_API_KEY", "key")
    monkeypatch.setattr(sglang_client, "PAUSE_S", 0.01)
    with ThreadingHTTPServer(("127.0.0.1", 0), Replay) as server:
        server.script, server.requests, server.weights, server.version = [], [], [], "default"
        server.finished = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.fixture
def connect(make_config):
    """A sampler that has been given its first weights."""
    samplers = []

    def start(changes=None, **sglang):
        changes = changes or {"parts": {}}
        parts = changes["parts"] | {"sampler": "sglang"}
        engine = RolloutEngine(make_config(**changes | {"parts": parts}, sglang=sglang))
        samplers.append(engine.sampler)
        engine.sync(load_model(engine.config.model, engine.codec).state_dict(), 0)
        return engine

    yield start
    for sampler in samplers:
        sampler.close()


def test_it_asks_what_the_real_server_was_asked_and_reads_the_answer(server, connect):
    groups = connect(url=server.url).sampler.sample(PROMPTS, SAMPLING)
    _, update, generate = server.requests
    assert update | {"model_path": "FOLDER"} == RECORDING["updated"]["request"]
    assert generate == RECORDING["sampled"]["request"]
    assert [len(group) for group in groups] == [4, 4]
    for completion, output in zip(groups[0] + groups[1], RECORDING["sampled"]["body"], strict=True):
        meta = output["meta_info"]
        assert list(completion.tokens) == output["output_ids"]
        assert list(completion.logprobs) == [entry[0] for entry in meta["output_token_logprobs"]]
        assert completion.finish == meta["finish_reason"]["type"]


def test_a_run_sends_new_weights_under_a_new_version_each_step(server, make_config, run):
    attached = {"parts": {"sampler": "sglang"}, "sglang": {"url": server.url}}
    config = make_config(rollout={"prompts": 2}, **attached)
    assert [row["rollout/weight_version_max"] for row in run(config)] == [0, 1, 2]
    assert len({weights["lm_head.weight"].sum().item() for weights in server.weights}) == 4
    assert not list(config.run_dir.glob("weights-*"))


def test_an_abort_comes_with_status_200_and_earns_no_reward(server, connect):
    engine = connect(url=server.url)
    server.script = ["aborted"]
    (completion,), _ = engine.sampler.sample(PROMPTS, Sampling(1, 6, 1.0, 0))
    assert completion.finish == "abort"
    assert engine.score(0, PROMPTS[0], completion).raw_reward is None


def test_a_sample_from_other_weights_is_refused(server, connect):
    sampler = connect(url=server.url).sampler
    server.version = "5"
    with pytest.raises(TrainerError, match="weight version 5, not 0"):
        sampler.sample(PROMPTS, SAMPLING)


def test_a_prompt_that_the_server_read_differently_is_refused(server, connect):
    shorter = [Prompt(prompt.problem, prompt.tokens[1:]) for prompt in PROMPTS]
    with pytest.raises(TrainerError, match="as 13 tokens, and the learner as 12"):
        connect(url=server.url).sampler.sample(shorter, SAMPLING)


def test_pictures_go_as_base64_with_one_placeholder_each(server, connect):
    vision = {"model": {"name": "toy-qwen2.5-vl"}, "parts": {"task": "clevr"}}
    engine = connect(vision, url=server.url)
    request = engine.sampler.request(engine.codec.encode(engine.problems[:2]), SAMPLING)
    placeholder = engine.codec.processor.image_token_id
    assert [tokens.count(placeholder) for tokens in request["input_ids"]] == [1, 1]
    assert [image[:27] for (image,) in request["image_data"]] == ["data:image/png;base64,iVBOR"] * 2


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (["no prompt"], "400: Either text, input_ids"),
        (["bad type"], "400: 1 validation error"),
        (["greedy"], "sent 2 samples, not 8"),
        ([503] * 3, "answered /generate with 503"),
        (["hang up"] * 3, "lost SGLang"),
        (["hang"], "did not answer /generate within 2 s"),
    ],
)
def test_a_failed_request_ends_with_the_servers_reason(server, connect, script, message):
    sampler = connect(url=server.url, timeout=2).sampler
    server.script = list(script)
    with pytest.raises(TrainerError, match=message):
        sampler.sample(PROMPTS, SAMPLING)


def test_it_waits_for_a_starting_server_and_retries_a_busy_one(server, connect):
    server.script = ["hang up", 503]
    sampler = connect(url=server.url).sampler
    server.script = [503, "hang up"]
    assert len(sampler.sample(PROMPTS, SAMPLING)) == 2


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (["healthy", "no weights"], "Cannot find any model weights"),
        (["healthy", "no key"], "401: Unauthorized Set SGLANG_ADMIN_API_KEY"),
        ([503] * 1000, r"not ready within 1 s \(still starting\)"),
    ],
)
def test_a_failed_weight_update_is_never_ignored(server, connect, script, message):
    server.script = list(script)
    with pytest.raises(TrainerError, match=message):
        connect(url=server.url, timeout=1)


def interpreter(folder, source):
    """An executable that takes the place of SGLang's Python."""
    path = folder / "python"
    path.write_text(f"#!{sys.executable}\n{source}")
    path.chmod(0o755)
    return str(path)


def test_a_server_that_dies_at_start_gives_its_own_error(connect, tmp_path):
    python = interpreter(tmp_path, "raise MemoryError('no room for the cache')")
    with pytest.raises(TrainerError, match="status 1: MemoryError: no room for the cache"):
        connect(python=python)


def test_closing_ends_the_server_and_its_children(make_config, tmp_path):
    ready = tmp_path / "ready"
    os.mkfifo(ready)
    source = (
        "import os, subprocess\n"
        "child = subprocess.Popen(['sleep', '600'])\n"
        f"with open({str(ready)!r}, 'w') as file: print(os.getpid(), child.pid, file=file)\n"
        "child.wait()"
    )
    sglang = {"python": interpreter(tmp_path, source)}
    with closing(RolloutEngine(make_config(parts={"sampler": "sglang"}, sglang=sglang)).sampler):
        family = [psutil.Process(int(pid)) for pid in ready.read_text().split()]
    _, left = psutil.wait_procs(family, timeout=5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)
