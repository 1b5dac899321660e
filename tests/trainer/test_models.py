"""Loading models from folders, and sampling from them."""

import math
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from harness.trainer.config import ModelConfig
from harness.trainer.errors import ConfigError
from harness.trainer.models import warm_start, weight_cache
from harness.trainer.models.forward import Continuation
from harness.trainer.models.loading import load_codec, load_model
from harness.trainer.records import Problem, Sampling
from harness.trainer.rollout.engine import RolloutEngine

VISION = {"model": {"name": "toy-qwen2.5-vl"}, "parts": {"task": "clevr"}}
GLM = {"model": {"name": "toy-glm4-moe"}}


@pytest.mark.parametrize("toy", [VISION, GLM])
def test_a_saved_model_trains_from_its_folder(make_config, run, tmp_path, toy):
    config = make_config(**toy)
    engine = RolloutEngine(config)
    load_model(config.model, engine.codec).save_pretrained(tmp_path)
    engine.codec.save(tmp_path)
    rows = run(make_config(**toy | {"model": {"name": str(tmp_path)}}))
    assert all(row["train/logprob_gap"] < 1e-5 < row["train/grad_norm"] for row in rows)


@pytest.mark.parametrize("toy", [VISION, GLM])
def test_a_warm_start_runs_only_trainer_code_that_its_cache_key_covers(make_config, toy):
    engine = RolloutEngine(make_config(**toy))
    config, batch, files = engine.config.model, list(engine.problems[:2]), set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        warm_start._train(engine.sampler.model.requires_grad_(), engine.codec, [batch], config)
    finally:
        sys.setprofile(None)
    trainer = weight_cache.SOURCE_FOLDER.parent
    folders = {Path(file).parent for file in files if Path(file).is_relative_to(trainer)}
    assert folders == {weight_cache.SOURCE_FOLDER}


def test_a_folder_without_a_model_is_explained(tmp_path):
    with pytest.raises(ConfigError, match=r"model\.name: cannot load"):
        load_codec(ModelConfig(name=str(tmp_path)), [])


@pytest.mark.parametrize("toy", [VISION, GLM, {}])
def test_padding_and_neighbours_change_no_prompts_logits(make_config, toy):
    engine = RolloutEngine(make_config(**toy))
    first, second = engine.problems[:2]
    longer = replace(second, question=f"{second.question} {first.question}")
    prompts = engine.codec.encode([first, longer, Problem("How many?", "")])
    tokens = torch.tensor([[7, 8]])
    together = Continuation(engine.sampler.model, prompts).read(tokens.expand(3, 2))
    alone = [Continuation(engine.sampler.model, [prompt]).read(tokens) for prompt in prompts]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-5, rtol=1e-4)


def test_tokens_are_drawn_with_the_probability_that_is_reported(make_config):
    engine = RolloutEngine(make_config())
    prompts = engine.codec.encode(engine.problems[:1])
    (group,) = engine.sampler.sample(prompts, Sampling(4000, 1, temperature=0.3, seed=0))
    draws = Counter((completion.tokens, completion.logprobs) for completion in group)
    (_, (logprob,)), count = draws.most_common(1)[0]
    assert count / 4000 == pytest.approx(math.exp(logprob), rel=0.15)


def test_a_response_ends_with_its_stop_token_or_at_the_limit(make_config):
    engine = RolloutEngine(make_config())
    prompts = engine.codec.encode(engine.problems[:1])
    (group,) = engine.sampler.sample(prompts, Sampling(64, 20, temperature=1.0, seed=0))
    (stop,) = engine.codec.stop_tokens
    assert {completion.finish for completion in group} == {"stop", "length"}
    for completion in group:
        assert stop not in completion.tokens[:-1]
        assert (completion.tokens[-1] == stop) == (completion.finish == "stop")
        assert completion.finish == "stop" or len(completion.tokens) == 20
