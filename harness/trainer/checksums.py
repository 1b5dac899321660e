"""One number for each stage of a step, so that two runs show where they first differ.

Most metrics mix the stages: a changed reward alters how many rounds are sampled, and a changed
update alters the next minibatch's loss. These come from a step's first round and first minibatch,
which no later stage has touched. Their sizes mean nothing. Those of floats move smoothly, so that
rounding stays as small in them as it is in the run.
"""

import zlib
from collections.abc import Iterable, Sequence

from harness.trainer.records import Completion, Prompt, Sampling, mean

_GOLDEN_RATIO = 0.6180339887498949


def of_prompts(prompts: Iterable[Prompt]) -> float:
    return _hashed(
        piece
        for prompt in prompts
        for piece in (
            repr((*prompt.tokens, prompt.problem.answer)).encode(),
            prompt.problem.image.tobytes() if prompt.problem.image else b"",
        )
    )


def of_completions(sampling: Sampling, completions: Sequence[Completion]) -> float:
    asked = (sampling.group_size, sampling.max_tokens, sampling.temperature, sampling.seed)
    answered = [(*c.tokens, c.finish, c.weight_version) for c in completions]
    chosen = _hashed([repr((asked, answered)).encode()])
    return chosen - of_numbers([value for c in completions for value in c.logprobs] or [0.0])


def of_numbers(values: Iterable[float]) -> float:
    """A mean under uneven weights, so that values which change places move it too."""
    return mean(value * (place * _GOLDEN_RATIO % 1) for place, value in enumerate(values, start=1))


def _hashed(pieces: Iterable[bytes]) -> float:
    """A number from 0 to 1."""
    crc = 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return crc / 2**32
