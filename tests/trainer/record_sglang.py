"""Record what a real SGLang server answers, for the tests to replay: `make sglang-record`."""

import json
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx

from harness.trainer.config import TrainerConfig
from harness.trainer.models.loading import load_model
from harness.trainer.models.warm_start import warm_start
from harness.trainer.records import Sampling
from harness.trainer.rollout.engine import RolloutEngine

RECORDING = Path(__file__).with_name("sglang_recording.json")
MODEL = {"name": "toy-qwen2", "warm_start_steps": 20}


def record(engine):
    sampler, exchanges = engine.sampler, {}
    http = sampler.client._http

    def keep(name, reply):
        is_json = "json" in reply.headers.get("content-type", "")
        body = reply.json() if is_json else reply.text
        request = json.loads(reply.request.content or "null")
        exchanges[name] = {"request": request, "status": reply.status_code, "body": body}

    model = load_model(engine.config.model, engine.codec)
    warm_start(model, engine.codec, engine.problems, engine.config.model)
    replies = []
    http.event_hooks["response"].append(replies.append)
    sampler.load_weights(model.state_dict(), 0)
    for name, reply in zip(("begun", "tensors read", "ended"), replies[-3:], strict=True):
        keep(name, reply)
    keep(
        "not begun",
        http.post("/update_weights_from_tensor", json=exchanges["tensors read"]["request"]),
    )
    for name in ("tensors read", "not begun"):
        exchanges[name]["request"]["serialized_named_tensors"] = ["HANDLES"]
    keep("healthy", http.get("/health_generate"))

    model.save_pretrained(sampler._folder)
    update = {"model_path": str(sampler._folder), "load_format": "auto"}
    update |= {"weight_version": "0", "flush_cache": True}
    keep("updated", http.post("/update_weights_from_disk", json=update))
    keep("no key", httpx.post(f"{sampler.client.url}/update_weights_from_disk", json=update))

    prompts = engine.codec.encode(engine.problems[:2])
    request = sampler.request(prompts, Sampling(4, 6, 0.7, seed=0))
    keep("sampled", http.post("/generate", json=request))
    keep("greedy", http.post("/generate", json=sampler.request(prompts, Sampling(1, 6, 0.0, 0))))
    keep("no prompt", http.post("/generate", json={"sampling_params": {}}))
    keep("bad type", http.post("/generate", json={"input_ids": "words"}))

    endless = sampler.request(prompts, Sampling(1, 480, 1.0, seed=0))
    endless["sampling_params"]["ignore_eos"] = True
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(http.post, "/generate", json=endless)
        time.sleep(0.15)
        http.post("/abort_request", json={"abort_all": True})
        keep("aborted", pending.result())

    with tempfile.TemporaryDirectory() as empty:
        keep(
            "no weights",
            http.post("/update_weights_from_disk", json=update | {"model_path": empty}),
        )
        text = ",\n".join(f"{json.dumps(name)}: {json.dumps(e)}" for name, e in exchanges.items())
        for folder in (empty, str(sampler._folder)):
            text = text.replace(folder, "FOLDER")
    text = re.sub(r"/[\w./-]*/site-packages/", "", text)
    RECORDING.write_text(f"{{\n{text}\n}}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as run_dir:
        parts = {"task": "word_problems", "sampler": "sglang"}
        config = TrainerConfig(seed=0, max_steps=1, run_dir=run_dir, lr=0, model=MODEL, parts=parts)
        engine = RolloutEngine(config)
        with closing(engine.sampler):
            record(engine)
