"""Real architectures at toy size, with a word-level vocabulary taken from the task."""

from collections.abc import Sequence
from typing import Any

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from harness.trainer.config import TOY_HEADS
from harness.trainer.models.codec import Codec, Qwen2_5_VLProcessor
from harness.trainer.records import Problem

VISION_TOY = "toy-qwen2.5-vl"
VOCABULARY_PROBLEMS = 512

_END, _UNKNOWN, _REPLY = "<|end|>", "<|unknown|>", "<|reply|>"
_VISION = {"vision_start": "<|vision_start|>", "image": "<|image_pad|>", "video": "<|video_pad|>"}
_TEXT_TEMPLATE = "{{ messages[0].content }}" + _REPLY
_VISION_TEMPLATE = (
    "{% for item in messages[0].content %}"
    "{{ item.text if item.type == 'text' else '<|vision_start|><|image_pad|>' }}"
    "{% endfor %}" + _REPLY
)
_PATCH, _MERGE, _WIDTH = 4, 2, 64


def toy_codec(name: str, problems: Sequence[Problem]) -> Codec:
    splitter = pre_tokenizers.Whitespace()
    text = " ".join(f"{p.question} {p.solution} {p.answer}" for p in problems[:VOCABULARY_PROBLEMS])
    words = sorted({word for word, _ in splitter.pre_tokenize_str(text)})
    markers = [_REPLY, *(_VISION.values() if name == VISION_TOY else ())]
    vocabulary = {word: index for index, word in enumerate([_END, _UNKNOWN, *markers, *words])}
    backend = Tokenizer(models.WordLevel(vocabulary, _UNKNOWN))
    backend.pre_tokenizer = splitter
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token=_END,
        pad_token=_END,
        unk_token=_UNKNOWN,
        extra_special_tokens=markers,
        chat_template=_TEXT_TEMPLATE,
    )
    if name != VISION_TOY:
        return Codec(tokenizer)
    pictures = transformers.Qwen2VLImageProcessorPil(
        patch_size=_PATCH,
        merge_size=_MERGE,
        temporal_patch_size=1,
        image_mean=[0.2] * 3,
        image_std=[0.3] * 3,
        size={"shortest_edge": 16 * 16, "longest_edge": 16 * 16},
    )
    return Codec(tokenizer, Qwen2_5_VLProcessor(pictures, tokenizer, _VISION_TEMPLATE))


def toy_config(name: str, codec: Codec) -> transformers.PreTrainedConfig:
    text: dict[str, Any] = {
        "vocab_size": len(codec.tokenizer),
        "bos_token_id": None,
        "eos_token_id": codec.tokenizer.eos_token_id,
        "hidden_size": _WIDTH,
        "intermediate_size": 2 * _WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": TOY_HEADS,
        "num_key_value_heads": TOY_HEADS,
        "max_position_embeddings": 512,
        # The usual 0.02 suits widths in the thousands; a toy would start on a long plateau.
        "initializer_range": 0.05,
    }
    if name == "toy-qwen2":
        return transformers.Qwen2Config(**text)
    if name == "toy-glm4-moe":
        return transformers.Glm4MoeConfig(
            **text, n_routed_experts=4, num_experts_per_tok=2, moe_intermediate_size=_WIDTH // 2
        )
    token_id = codec.tokenizer.convert_tokens_to_ids
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    return transformers.Qwen2_5_VLConfig(
        text_config={**text, "rope_parameters": rope},
        vision_config={
            "depth": 1,
            "hidden_size": _WIDTH // 2,
            "intermediate_size": _WIDTH,
            "num_heads": 2,
            "patch_size": _PATCH,
            "spatial_merge_size": _MERGE,
            "temporal_patch_size": 1,
            "window_size": 16,
            "out_hidden_size": _WIDTH,
            "fullatt_block_indexes": [0],
            "initializer_range": 0.15,
        },
        **{f"{role}_token_id": token_id(token) for role, token in _VISION.items()},
    )
