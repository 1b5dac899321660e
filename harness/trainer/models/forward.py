"""The forward pass that sampling and learning share: read each prompt once, then continue it.

A group's samples have one prompt, which is usually most of their tokens and all of their pixels.
So the prompt is read once, and its keys and values are copied to each sample. Gradients flow back
through those copies, so the result is that of one full pass over every sample.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from harness.trainer.records import Prompt

_QWEN_LAYOUT_INPUTS = ("input_ids", "attention_mask", "mm_token_type_ids")


class Continuation:
    """Rows of text that the model has read so far. `logits` predicts each row's next token."""

    def __init__(self, model: PreTrainedModel, prompts: Sequence[Prompt]) -> None:
        rows = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
        inputs = _collate(list(rows), model.device)
        positions = _positions(model, list(rows), inputs)
        output = model(**inputs, position_ids=positions, use_cache=True, logits_to_keep=1)
        self.logits: Tensor = output.logits[:, -1]
        self._model = model
        self._cache = output.cache
        self._mask = inputs["attention_mask"]
        self._next_position = positions.view(-1, *self._mask.shape).amax(dim=(0, 2)) + 1
        self.select(torch.tensor([rows[prompt] for prompt in prompts], device=model.device))

    def select(self, rows: Tensor) -> None:
        """Go on with these rows, which may repeat."""
        self._cache.reorder_cache(rows)
        self._mask = self._mask[rows]
        self._next_position = self._next_position[rows]
        self.logits = self.logits.index_select(0, rows)

    def read(self, tokens: Tensor) -> Tensor:
        """Append tokens to every row, and return the logits that follow each of them."""
        offsets = torch.arange(tokens.shape[1], device=tokens.device)
        self._mask = torch.cat([self._mask, torch.ones_like(tokens)], dim=1)
        logits: Tensor = self._model(
            input_ids=tokens,
            attention_mask=self._mask,
            position_ids=self._next_position[:, None] + offsets,
            cache=self._cache,
            use_cache=True,
        ).logits
        self._next_position = self._next_position + tokens.shape[1]
        self.logits = logits[:, -1]
        return logits


class ResponseScorer(torch.nn.Module):
    """The logits that predict each response token. A module, so that FSDP sees one forward."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, prompts: Sequence[Prompt], responses: Tensor) -> Tensor:
        text = Continuation(self.model, prompts)
        first = text.logits[:, None]
        # Always read something, so that all ranks make the same calls whatever their lengths.
        length = responses.shape[1]
        rest = text.read(responses[:, : max(length - 1, 1)])
        return torch.cat([first, rest], dim=1)[:, :length]


def pad_right(rows: Sequence[Sequence[float]], device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows as one tensor, and the mask of what is real: by length, never by token id."""
    width = max(map(len, rows))
    padded = torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], device=device)
    lengths = torch.tensor([len(row) for row in rows], device=device)
    return padded, torch.arange(width, device=device) < lengths[:, None]


def _collate(prompts: Sequence[Prompt], device: torch.device) -> dict[str, Tensor]:
    tokens = [torch.tensor(prompt.tokens) for prompt in prompts]
    inputs = {
        "input_ids": _pad_left(tokens),
        "attention_mask": _pad_left([torch.ones_like(row) for row in tokens]),
    }
    for key in dict.fromkeys(key for prompt in prompts for key in prompt.vision):
        if key.endswith("token_type_ids"):
            inputs[key] = _pad_left(
                [
                    prompt.vision[key][0] if prompt.vision else torch.zeros_like(row)
                    for prompt, row in zip(prompts, tokens, strict=True)
                ]
            )
        else:
            inputs[key] = _join([prompt.vision[key] for prompt in prompts if prompt.vision])
    return {key: value.to(device) for key, value in inputs.items()}


def _pad_left(rows: list[Tensor]) -> Tensor:
    return pad_sequence(rows, batch_first=True, padding_side="left")


def _join(pictures: list[Tensor]) -> Tensor:
    """Stack pictures' tensors. Models that tile a picture skip the blank tiles that pad it."""
    if len({picture.shape[1:] for picture in pictures}) == 1:
        return torch.cat(pictures)
    return pad_sequence([picture[0] for picture in pictures], batch_first=True)


def _positions(
    model: PreTrainedModel, prompts: Sequence[Prompt], inputs: dict[str, Tensor]
) -> Tensor:
    if "image_grid_thw" not in inputs:
        return (inputs["attention_mask"].cumsum(dim=1) - 1).clamp(min=0)
    # Qwen-VL places a picture's tokens by time, row and column. Working that out is slow, and
    # depends only on where the picture is and on its shape, so each layout is done once.
    backbone: Any = model.base_model
    by_layout: dict[str, Tensor] = {}
    columns = []
    for row, prompt in enumerate(prompts):
        grid = prompt.vision.get("image_grid_thw")
        line = {key: inputs[key][row : row + 1] for key in _QWEN_LAYOUT_INPUTS}
        types = line["mm_token_type_ids"].tolist()
        layout = repr((len(prompt.tokens), types, None if grid is None else grid.tolist()))
        if layout not in by_layout:
            by_layout[layout] = backbone.get_rope_index(**line, image_grid_thw=grid)[0]
        columns.append(by_layout[layout])
    return torch.cat(columns, dim=1)
