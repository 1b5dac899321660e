"""CLEVR-style scenes: up to four coloured shapes, with questions on colour, shape and number."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from PIL import Image, ImageDraw

from harness.trainer.config import DataConfig
from harness.trainer.records import Problem
from harness.trainer.tasks.lazy import LazyProblems

COLOURS = {"red": (255, 70, 70), "green": (70, 255, 70), "blue": (70, 70, 255)}
SHAPES = ("square", "triangle")
BACKGROUND = (20, 20, 20)
HELD_OUT_SCENES = 240


class Thing(NamedTuple):
    colour: str
    shape: str


Scene: TypeAlias = tuple[Thing | None, ...]  # the four cells of a 2 by 2 grid, row by row


class Question(NamedTuple):
    scene: Scene
    text: str
    lead_in: str
    answer: str


class Clevr:
    """Questions on every possible scene. No held-out scene is among the training ones."""

    def __init__(self, data: DataConfig) -> None:
        self._size = data.image_size
        cells = [None, *itertools.starmap(Thing, itertools.product(COLOURS, SHAPES))]
        self._scenes = list(itertools.product(cells, repeat=4))
        random.Random(0).shuffle(self._scenes)

    def train(self) -> Sequence[Problem]:
        return self._problems(self._scenes[HELD_OUT_SCENES:])

    def held_out(self) -> Sequence[Problem]:
        return self._problems(self._scenes[:HELD_OUT_SCENES])

    def _problems(self, scenes: Sequence[Scene]) -> Sequence[Problem]:
        questions = [question for scene in scenes for question in _questions(scene)]
        return LazyProblems(questions, self._problem_of)

    def _problem_of(self, question: Question) -> Problem:
        solution = f"{question.lead_in} {question.answer}"
        return Problem(question.text, question.answer, solution, _draw(question.scene, self._size))


def _questions(scene: Scene) -> Iterator[Question]:
    colours = [thing.colour for thing in scene if thing]
    shapes = [thing.shape for thing in scene if thing]
    yield Question(scene, "How many are red?", "I count", str(colours.count("red")))
    if len(set(colours)) == 1:
        yield Question(scene, "What colour are they?", "They are", colours[0])
    if len(set(shapes)) == 1:
        yield Question(scene, "What shape are they?", "They are", f"{shapes[0]}s")


def _draw(scene: Scene, size: int) -> Image.Image:
    image = Image.new("RGB", (size, size), BACKGROUND)
    pen = ImageDraw.Draw(image)
    cell, margin = size // 2, size // 16
    for index, thing in enumerate(scene):
        if thing is None:
            continue
        row, column = divmod(index, 2)
        left, top = column * cell + margin, row * cell + margin
        right, bottom = (column + 1) * cell - margin - 1, (row + 1) * cell - margin - 1
        if thing.shape == "square":
            pen.rectangle((left, top, right, bottom), COLOURS[thing.colour])
        else:
            corners = [(left, bottom), (right, bottom), ((left + right) // 2, top)]
            pen.polygon(corners, COLOURS[thing.colour])
    return image
