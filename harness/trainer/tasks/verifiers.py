"""Reward functions that check a response against the known answer."""

import re
from decimal import Decimal

from harness.trainer.records import Problem

_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DIGITS = {word: str(digit) for digit, word in enumerate(_NUMBER_WORDS)}
# A minus right after a digit or a bracket is a subtraction, not a sign.
_NUMBER = re.compile(r"(?:(?<![\w)])-)?\$?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)")


def last_word(problem: Problem, response: str) -> float:
    """1 if the response ends in the answer, whatever its case or punctuation; "two" is "2"."""
    return float(_words(response)[-1:] == [problem.answer.lower()])


def final_number(problem: Problem, response: str) -> dict[str, float]:
    """Compare the number after the last `####`, or else the last number, with the answer.

    `correct` takes either, and `strict` only the first. Only one number is ever read, so that
    listing many earns nothing.
    """
    _, marker, ending = response.rpartition("####")
    marked = _numbers(ending)[:1] if marker else []
    given = marked or _numbers(response)[-1:]
    correct = bool(given) and given == _numbers(problem.answer)
    return {"correct": float(correct), "strict": float(correct and bool(marked))}


def tagged_answer(problem: Problem, response: str) -> dict[str, float]:
    """Compare the last `<answer>` tag's content, or else the last word, with the answer.

    `correct` takes either, and `strict` only the first.
    """
    inside, closed, _ = response.rpartition("</answer>")
    _, opened, content = inside.rpartition("<answer>")
    is_tagged = bool(opened and closed)
    given = _words(content) if is_tagged else _words(response)[-1:]
    correct = bool(given) and given == _words(problem.answer)
    return {"correct": float(correct), "strict": float(correct and is_tagged)}


def _words(text: str) -> list[str]:
    return [_DIGITS.get(word, word) for word in re.findall(r"\w+", text.lower())]


def _numbers(text: str) -> list[Decimal]:
    return [Decimal(re.sub(r"[$,]", "", match)) for match in _NUMBER.findall(text)]
