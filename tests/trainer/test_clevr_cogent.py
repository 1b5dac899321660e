"""CLEVR-CoGenT, on a fixture in the layout of the hub's files."""

import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from harness.trainer.config import DataConfig
from harness.trainer.errors import ConfigError
from harness.trainer.records import Problem
from harness.trainer.requirements import missing_requirement
from harness.trainer.rollout.recording import as_png
from harness.trainer.tasks.clevr_cogent import HELD_OUT, TRAIN, ClevrCogent
from harness.trainer.tasks.verifiers import tagged_answer

TASK = {"task": "clevr_cogent"}


def row(number):
    picture = Image.new("RGBA", (48, 32), (number, 0, 0, 255))
    return {
        "image": {"bytes": as_png(picture), "path": None},
        "problem": f"How many cubes are behind sphere {number}?",
        "solution": f"<answer> {number} </answer>",
    }


def write_shard(folder, name, index, rows):
    path = folder / name / "data" / f"train-{index:05}-of-{2 if name == TRAIN else 1:05}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=2)
    return path


@pytest.fixture
def folder(tmp_path):
    write_shard(tmp_path, TRAIN, 0, [row(number) for number in range(5)])
    write_shard(tmp_path, TRAIN, 1, [row(number) for number in range(5, 8)])
    write_shard(tmp_path, HELD_OUT, 0, [row(20), row(21) | {"solution": "yes"}])
    return tmp_path


def test_each_row_keeps_its_own_picture_across_files_and_row_groups(folder):
    task = ClevrCogent(DataConfig(path=folder))
    assert [(p.answer, p.image.getpixel((0, 0))) for p in task.train()] == [
        (str(number), (number, 0, 0)) for number in range(8)
    ]
    assert task.train()[6].question.startswith("How many cubes are behind sphere 6?\n")
    assert [problem.answer for problem in task.held_out()] == ["20", "yes"]


def test_without_a_folder_it_reads_the_hubs_data_sets(folder, monkeypatch, make_config):
    assert "cannot be fetched from the hub" in missing_requirement(make_config(parts=TASK))
    repos = {f"MMInstruction/{name}": folder / name for name in (TRAIN, HELD_OUT)}
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda repo, **_: repos[repo])
    task = ClevrCogent(DataConfig())
    assert (len(task.train()), len(task.held_out())) == (8, 2)


def test_a_vision_model_trains_on_it(folder, make_config, run):
    model, data = {"name": "toy-qwen2.5-vl"}, {"path": folder}
    first, *rows = run(make_config(model=model, parts=TASK, data=data, eval={"every": 3}))
    assert "eval/reward" in first
    assert all(row["train/logprob_gap"] < 1e-5 < row["train/grad_norm"] for row in rows)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda shard: shard.unlink(), "holds 1 of 2 files"),
        (lambda shard: shard.parent.rename(shard.parents[1] / "x"), f"holds no {TRAIN}"),
        (lambda shard: shard.write_bytes(shard.read_bytes()[:99]), "Download it again"),
        (lambda shard: write_shard(shard.parents[2], TRAIN, 1, [{"a": 1}]), "no column 'image'"),
        (
            lambda shard: write_shard(shard.parents[2], TRAIN, 1, [row(1) | {"image": None}]),
            "row 0 of row group 0 is not a picture",
        ),
    ],
)
def test_a_damaged_copy_is_explained(folder, damage, message):
    damage(folder / TRAIN / "data" / "train-00001-of-00002.parquet")
    with pytest.raises(ConfigError, match=message):
        list(ClevrCogent(DataConfig(path=folder)).train())


@pytest.mark.parametrize(
    ("answer", "response", "correct", "strict"),
    [
        ("2", "<think> 3, no 2 </think> <answer> 2 </answer>", 1, 1),
        ("yes", "<answer>Yes.</answer> I hope", 1, 1),
        ("2", "<answer> 3 </answer> or <answer> two </answer>", 1, 1),
        ("2", "There are two.", 1, 0),
        ("2", "<answer> 1 or 2 </answer>", 0, 0),
        ("2", "<answer> 3 </answer> 2", 0, 0),
        ("2", "<answer></answer>", 0, 0),
    ],
)
def test_tagged_answer(answer, response, correct, strict):
    assert tagged_answer(Problem("", answer), response) == {"correct": correct, "strict": strict}
