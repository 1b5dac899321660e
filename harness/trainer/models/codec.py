"""Problems to tokens and pixels, and tokens back to text."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from harness.trainer.errors import ConfigError
from harness.trainer.records import Problem, Prompt


class Codec:
    """A model's tokenizer and, for a vision model, its processor."""

    def __init__(
        self,
        tokenizer: Any,
        processor: Any = None,
        stops: Iterable[int] = (),
        vocabulary_size: int | None = None,  # a model may have more tokens than its tokenizer
    ) -> None:
        self.tokenizer = tokenizer
        self.processor = processor
        self.stop_tokens = sorted({tokenizer.eos_token_id, *stops} - {None})
        self.vocabulary_size = vocabulary_size or len(tokenizer)

    def encode(self, problems: Sequence[Problem]) -> list[Prompt]:
        pictured = self._encode_pictured([p for p in problems if p.image is not None])
        return [
            Prompt(p, self.template_tokens(p)) if p.image is None else next(pictured)
            for p in problems
        ]

    def template_tokens(self, problem: Problem) -> tuple[int, ...]:
        # A chat template writes the special tokens itself.
        templated = (self.processor or self.tokenizer).chat_template is not None
        return tuple(self.tokenizer.encode(self.render(problem), add_special_tokens=not templated))

    def encode_response(self, text: str) -> tuple[int, ...]:
        return (*self.tokenizer.encode(text, add_special_tokens=False), self.tokenizer.eos_token_id)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    def save(self, folder: Path) -> None:
        (self.processor or self.tokenizer).save_pretrained(folder)
        if isinstance(self.processor, Qwen2_5_VLProcessor):
            # The stock class wants a video half, and can derive one from this file.
            self.processor.image_processor.save_pretrained(folder)

    def _encode_pictured(self, problems: Sequence[Problem]) -> Iterator[Prompt]:
        if self.processor is None:
            raise ConfigError("the task has pictures, so model.name must be a vision model.")
        # One call for all, split afterwards: a call costs more than a small picture does.
        inputs = self.processor(
            text=[self.render(problem) for problem in problems],
            images=[[problem.image] for problem in problems],
            add_special_tokens=False,
        )
        tokens = inputs.pop("input_ids")
        del inputs["attention_mask"]
        if "image_grid_thw" in inputs:  # Qwen-VL runs all pictures' patches together
            ends = np.prod(inputs["image_grid_thw"], axis=1).cumsum()
            patches = np.split(inputs.pop("pixel_values"), ends[:-1])
        else:
            patches = [np.asarray(tiles)[None] for tiles in inputs.pop("pixel_values")]
        for row, problem in enumerate(problems):
            vision = {
                key: torch.tensor(np.asarray(rows[row]))[None] for key, rows in inputs.items()
            }
            vision["pixel_values"] = torch.tensor(patches[row])
            yield Prompt(problem, tuple(tokens[row]), vision)

    def render(self, problem: Problem) -> str:
        """The prompt as text, with a picture's placeholder not yet expanded."""
        templater = self.processor or self.tokenizer
        if templater.chat_template is None:
            return f"{problem.question}\n"
        content: Any = problem.question
        if self.processor is not None:
            pictures = [] if problem.image is None else [{"type": "image"}]
            content = [*pictures, {"type": "text", "text": problem.question}]
        chat = [{"role": "user", "content": content}]
        return str(templater.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))


class Qwen2_5_VLProcessor(transformers.Qwen2_5_VLProcessor):
    """The stock processor without its video half, which cannot load without torchvision.

    It keeps the stock name, because that is saved with it for other programs to load it by.
    """

    def __init__(self, image_processor: Any, tokenizer: Any, chat_template: Any = None) -> None:
        super().__init__(image_processor, tokenizer, None, chat_template=chat_template)
