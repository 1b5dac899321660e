import json
import re
from collections import Counter, defaultdict

import pyarrow
import pytest
from pyarrow import parquet

from harness.trainer.config import DataConfig
from harness.trainer.errors import ConfigError
from harness.trainer.records import Problem
from harness.trainer.rollout.order import draw
from harness.trainer.tasks.clevr import COLOURS, Clevr
from harness.trainer.tasks.gsm8k import Gsm8k
from harness.trainer.tasks.verifiers import final_number, last_word
from harness.trainer.tasks.word_problems import WordProblems

ROW = {"question": "A crate holds 600 nails. How many in two?", "answer": "2*600\n#### 1,200"}


def things_in(image):
    """Each cell's colour and shape, read back from the pixels."""
    half = image.width // 2
    for left, top in [(0, 0), (half, 0), (0, half), (half, half)]:
        cell = image.crop((left, top, left + half, top + half))
        areas = {rgb: count / half**2 for count, rgb in cell.getcolors()}
        for colour, rgb in COLOURS.items():
            if rgb in areas:
                yield colour, "squares" if areas[rgb] > 0.5 else "triangles"


@pytest.mark.parametrize("size", [16, 112])
def test_clevr_answers_are_in_the_picture(size):
    for problem in Clevr(DataConfig(image_size=size)).held_out():
        things = list(things_in(problem.image))
        seen = {
            "How many are red?": {str(sum(colour == "red" for colour, _ in things))},
            "What colour are they?": {colour for colour, _ in things},
            "What shape are they?": {shape for _, shape in things},
        }
        assert seen[problem.question] == {problem.answer}
        assert last_word(problem, problem.solution) == 1


def test_clevr_cannot_be_passed_blind_or_by_memory():
    task = Clevr(DataConfig())
    problems = list(task.train())
    answers = defaultdict(Counter)
    for problem in problems:
        answers[problem.question][problem.answer] += 1
    assert sum(max(counts.values()) for counts in answers.values()) / len(problems) < 0.5
    pictures = {problem.image.tobytes() for problem in problems}
    assert not any(problem.image.tobytes() in pictures for problem in task.held_out())


def test_word_problems_are_right_and_vary_in_length():
    task = WordProblems(DataConfig())
    for problem in task.train():
        had, verb, change = re.search(r"has (\d) \w+ and (\w+) (\d)", problem.question).groups()
        sign = 1 if verb in ("buys", "finds") else -1
        assert int(problem.answer) == int(had) + sign * int(change)
        assert final_number(problem, problem.solution)["strict"] == 1
    assert len({len(problem.solution.split()) for problem in task.train()}) == 3
    assert not {p.question for p in task.train()} & {p.question for p in task.held_out()}


@pytest.mark.parametrize(
    ("answer", "response", "correct", "strict"),
    [
        ("1,200", "2 * 600\n#### 1200", 1, 1),
        ("1200", "#### $1,200.00 for 2 crates", 1, 1),
        ("18", "She makes $18.", 1, 0),
        ("18", "18, I think ####", 1, 0),
        ("18", "18 at first\n#### 19", 0, 0),
        ("18", "#### 17 18 19", 0, 0),
        ("18", "#### 180", 0, 0),
        ("18", "#### 18.5", 0, 0),
        ("5", "#### .5", 0, 0),
        ("3", "#### -3", 0, 0),
        ("-3", "#### -$3", 1, 1),
        ("-3", "it is 10-3", 0, 0),
        ("0", "", 0, 0),
    ],
)
def test_final_number(answer, response, correct, strict):
    assert final_number(Problem("", answer), response) == {"correct": correct, "strict": strict}


@pytest.mark.parametrize(
    ("answer", "response", "reward"),
    [("red", " Red.", 1), ("2", "There are two", 1), ("red", "red or blue", 0), ("2", "", 0)],
)
def test_last_word(answer, response, reward):
    assert last_word(Problem("", answer), response) == reward


def test_gsm8k_reads_a_folder_and_points_at_a_bad_line(tmp_path):
    (tmp_path / "train_part.jsonl").write_text(f"{json.dumps(ROW)}\n\n")
    (tmp_path / "test.jsonl").write_text(f'{json.dumps(ROW)}\n{{"question": "?", "answer": "7"}}\n')
    task = Gsm8k(DataConfig(path=tmp_path))
    (problem,) = task.train()
    assert problem.answer == "1,200" and problem.question.startswith(ROW["question"])
    with pytest.raises(ConfigError, match=r"test\.jsonl:2 "):
        task.held_out()


def test_gsm8k_reads_the_hubs_parquet(tmp_path, monkeypatch):
    parquet.write_table(pyarrow.Table.from_pylist([ROW]), tmp_path / "file")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: str(tmp_path / "file"))
    assert [problem.answer for problem in Gsm8k(DataConfig()).train()] == ["1,200"]


def test_each_epoch_visits_every_problem_in_a_new_order():
    walk = [index for step in range(1, 6) for index in draw(size=10, count=4, step=step, seed=0)]
    assert sorted(walk[:10]) == sorted(walk[10:]) == list(range(10))
    assert walk[:10] != walk[10:]
