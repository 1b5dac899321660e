"""The SGLang sampler, against a stand-in that replays what the real server answered."""

import base64
import json
import os
import pickle
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from harness.trainer.cluster import local_ray
from harness.trainer.errors import TrainerError
from harness.trainer.models.loading import load_model
from harness.trainer.records import Problem, Prompt, Sampling
from harness.trainer.requirements import missing_requirement
from harness.trainer.rollout import sglang_client, sglang_weights
from harness.trainer.rollout.engine import RolloutEngine
from harness.trainer.rollout.sglang_weights import ThroughSharedMemory

RECORDING = json.loads(Path(__file__).with_name("sglang_recording.json").read_text())
USUAL = {
    "/health_generate": "healthy",
    "/update_weights_from_disk": "updated",
    "/begin_weight_update": "begun",
    "/update_weights_from_tensor": "tensors read",
    "/end_weight_update": "ended",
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


@pytest.mark.parametrize("toy", ["toy-qwen2", "toy-qwen2.5-vl", "toy-glm4-moe"])
def test_weights_go_in_the_servers_dtype_as_a_checkpoint_names_them(server, connect, tmp_path, toy):
    changes = {"model": {"name": toy}, "parts": {}}
    engine = connect(changes, url=server.url, args=["--dtype=bfloat16"])
    load_model(engine.config.model, engine.codec).bfloat16().save_pretrained(tmp_path)
    published = load_file(tmp_path / "model.safetensors")
    torch.testing.assert_close(server.weights[0], published, rtol=0, atol=0)


def test_each_rank_of_a_server_reads_new_weights_from_shared_memory(server):
    client = sglang_client.SglangClient(server.url, "key", timeout=5)
    route = ThroughSharedMemory(client, torch.bfloat16, ranks=2)
    for version in (1, 2):
        tensors = {"a": torch.rand(3, 2).T, "b": torch.rand(5)}
        route.send(tensors, version)
        _, update, _ = server.requests[-3:]
        assert update["weight_version"] == str(version) and update["flush_cache"]
        first, second = update["serialized_named_tensors"]
        for handles in (first, second):
            received = dict(pickle.loads(base64.b64decode(handles)))
            torch.testing.assert_close(received, {k: v.bfloat16() for k, v in tensors.items()})
    server.script = ["begun", "not begun"]
    with pytest.raises(TrainerError, match="must run between"):
        route.send(tensors, 3)
    client.close()


def test_a_large_model_goes_in_buckets_and_only_the_last_has_the_version(server, monkeypatch):
    monkeypatch.setattr(sglang_weights, "BUCKET_BYTES", 40)
    sizes = {"embed.weight": 20, "0.attn.q_proj.weight": 6, "0.norm.weight": 2}
    sizes |= {"0.attn.kv_proj.weight": 6, "1.norm.weight": 2}
    tensors = {name: torch.rand(size) for name, size in sizes.items()}
    with closing(sglang_client.SglangClient(server.url, "key", timeout=5)) as client:
        ThroughSharedMemory(client, torch.float32, ranks=1).send(tensors, 7)
    _, *updates, _ = server.requests
    sent = [dict(pickle.loads(base64.b64decode(*u["serialized_named_tensors"]))) for u in updates]
    assert [sum(map(len, bucket.values())) for bucket in sent] == [20, 12, 4]
    torch.testing.assert_close(sent[0] | sent[1] | sent[2], tensors)
    labels = [(update.get("weight_version"), update["flush_cache"]) for update in updates]
    assert labels == [(None, False), (None, False), ("7", True)]


@pytest.mark.parametrize(
    ("gpus", "actors", "args", "message"),
    [
        (2, 0, "--tp 4", "over 4 GPUs, but the run has 2"),
        (4, 0, "--tensor-parallel-size=2 --dp-size 4", "over 8 GPUs"),
        (4, 2, "--tp-size 2", r"\(or 2 for an actor, by sglang.args\), 5 in all"),
        (4, 0, "--tp two", "invalid int value: 'two'"),
    ],
)
def test_a_server_must_fit_the_gpus(make_config, gpus, actors, args, message):
    rollout, sglang = {"actors": actors, "max_staleness": actors}, {"args": args.split()}
    with pytest.raises(ValueError, match=message):
        make_config(gpus=gpus, rollout=rollout, parts={"sampler": "sglang"}, sglang=sglang)


def test_the_tensor_parallel_size_must_divide_the_heads(make_config, tmp_path):
    heads = {"text_config": {"num_attention_heads": 14, "num_key_value_heads": 2}}
    (tmp_path / "config.json").write_text(json.dumps(heads))

    def lack(size):
        sglang = {"python": "sh", "args": ["--tp", size]}
        model, parts = {"name": str(tmp_path)}, {"sampler": "sglang"}
        return missing_requirement(make_config(gpus=8, model=model, parts=parts, sglang=sglang))

    assert lack("2") is None
    assert lack("4").endswith("14 attention heads and 2 key-value heads; use one of 1, 2, 14")
    assert "of 7 does not divide" in lack("7")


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
    placeholder = engine.codec.processor.image_token
    assert [text.count(placeholder) for text in request["text"]] == [1, 1]
    assert "input_ids" not in request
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


def test_a_server_has_its_environments_programs_and_the_real_home(connect, tmp_path):
    source = "import os\nraise OSError(os.environ['HOME'] + ' ' + os.get_exec_path()[0])"
    python, home = interpreter(tmp_path, source), Path.home()
    with (
        local_ray._environment(local_ray._private_settings(tmp_path)),
        pytest.raises(TrainerError, match=f"OSError: {home} {tmp_path} .see .*sglang-"),
    ):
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
