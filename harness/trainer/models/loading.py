"""Builds the model and the codec that `model.name` stands for."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel

from harness.trainer.config import TOY_MODELS, ModelConfig, TrainerConfig
from harness.trainer.errors import ConfigError, one_line
from harness.trainer.models.codec import Codec, Qwen2_5_VLProcessor
from harness.trainer.models.toys import toy_codec, toy_config
from harness.trainer.records import Problem


def set_up_torch(config: TrainerConfig) -> None:
    """Called once in every process that computes."""
    torch.set_num_threads(config.threads)
    if config.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS needs it to repeat
        torch.use_deterministic_algorithms(True)
    transformers.logging.disable_progress_bar()


def device_of(config: TrainerConfig) -> torch.device:
    return torch.device("cuda" if config.gpus else "cpu")


def load_codec(config: ModelConfig, problems: Sequence[Problem]) -> Codec:
    if config.name in TOY_MODELS:
        return toy_codec(config.name, problems)
    with _explained(config):
        architecture = transformers.AutoConfig.from_pretrained(config.name)
        stops = _stop_tokens(config.name)
        size = architecture.get_text_config().vocab_size
        if not _has_vision(architecture):
            return Codec(transformers.AutoTokenizer.from_pretrained(config.name), None, stops, size)
        is_qwen = architecture.model_type == "qwen2_5_vl"
        loader: Any = Qwen2_5_VLProcessor if is_qwen else transformers.AutoProcessor
        processor = loader.from_pretrained(config.name, **config.processor)
        return Codec(processor.tokenizer, processor, stops, size)


def load_model(config: ModelConfig, codec: Codec) -> PreTrainedModel:
    """The model in float32 on the CPU. A toy's random weights are the same for every seed."""
    if config.name in TOY_MODELS:
        architecture = toy_config(config.name, codec)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            model: PreTrainedModel = _auto_class(architecture).from_config(architecture)
    else:
        with _explained(config):
            architecture = transformers.AutoConfig.from_pretrained(config.name)
            model = _auto_class(architecture).from_pretrained(config.name, dtype=torch.float32)
    # Dropout would make the learner's log-probabilities differ from the sampler's.
    model.eval()
    return model


def load_skeleton(config: ModelConfig, codec: Codec) -> PreTrainedModel:
    """The model's structure and its parameters' names, with no memory behind them."""
    with _explained(config), torch.device("meta"):
        if config.name in TOY_MODELS:
            architecture = toy_config(config.name, codec)
        else:
            architecture = transformers.AutoConfig.from_pretrained(config.name)
        skeleton: PreTrainedModel = _auto_class(architecture).from_config(architecture)
    skeleton.config.architectures = [type(skeleton).__name__]
    return skeleton


def _has_vision(architecture: PreTrainedConfig) -> bool:
    return hasattr(architecture, "vision_config")


def _auto_class(architecture: PreTrainedConfig) -> Any:
    if _has_vision(architecture):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _stop_tokens(name: str) -> list[int]:
    with suppress(OSError):  # a model need not have a generation config
        stops = transformers.GenerationConfig.from_pretrained(name).eos_token_id
        return [stops] if isinstance(stops, int) else list(stops or ())
    return []


@contextmanager
def _explained(config: ModelConfig) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        raise ConfigError(f"model.name: cannot load {config.name}: {one_line(error)}") from None
