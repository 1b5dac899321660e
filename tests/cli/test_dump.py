import json

import pytest
import typer
from tensorboardX import SummaryWriter
from typer.testing import CliRunner

from check_metrics import ConvergeError, load
from harness.cli.dump import dump


def run(*arguments):
    app = typer.Typer()
    app.command()(dump)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def logs(tmp_path):
    """Two launches as NeMo-RL lays them out. The second redoes step 2."""
    for launch, steps in enumerate([(1, 2), (2, 3)], 1):
        with SummaryWriter(tmp_path / "logs" / f"exp_00{launch}" / "tensorboard") as writer:
            writer.add_hparams({"lr": 0.1}, {})
            writer.add_text("samples/first", "hello", 1)
            for step in steps:
                writer.add_scalar("train/loss", launch, step)
    return tmp_path / "logs"


def test_stdout_is_only_the_json(logs):
    result = run(logs)
    assert json.loads(result.stdout) == {"train/loss": {"1": 1, "2": 2, "3": 2}}
    assert "restart" in result.stderr


@pytest.mark.parametrize("flag", ["-o", "--output", "--output_path"])
def test_the_written_file_is_a_history(logs, tmp_path, flag):
    assert run(logs, flag, tmp_path / "new" / "metrics.json").stdout == ""
    assert load(tmp_path / "new" / "metrics.json") == load(logs)


def test_conflicts_can_be_refused(logs, tmp_path):
    with pytest.raises(ConvergeError, match=r"'train/loss' is both 1.0 and 2.0 at step 2"):
        run(logs, "--error-on-conflicts", "-o", tmp_path / "out.json")
    assert not (tmp_path / "out.json").exists()
    assert run(logs / "exp_001", "--error-on-conflicts").exit_code == 0


def test_a_required_prefix_may_be_of_any_kind_of_tag(logs):
    assert run(logs, "--require-tag-prefix", "samples/").exit_code == 0
    with pytest.raises(ConvergeError, match="No tag starts with 'validation/'"):
        run(logs, "--require-tag-prefix", "validation/")


def test_the_summary_gives_step_ranges_and_keeps_names_as_text(tmp_path):
    history = {"[red]a": {"10": 1, "20": "NaN", "30": 0.5}, "b\x1b[2J": 0.8, "c": {}}
    (tmp_path / "a.json").write_text(json.dumps(history))
    assert [line.split() for line in run(tmp_path / "a.json", "--summary").stdout.splitlines()] == [
        ["metric", "points", "steps", "every", "last", "min", "max", "non-finite"],
        ["[red]a", "3", "10..30", "10", "0.5", "0.5", "1", "1"],
        ["b\\x1b[2J", "1", "-", "-", "0.8", "-", "-"],
        ["c", "0", "-", "-", "-", "-", "-"],
    ]


def test_format_and_step_key_reach_the_reader(tmp_path):
    (tmp_path / "a.json").write_text("epoch,a\n0,nan\n")
    result = run(tmp_path / "a.json", "--format", "csv", "--step-key", "epoch")
    assert json.loads(result.stdout) == {"a": {"0": "NaN"}}


def test_an_empty_source_dumps_an_empty_history(tmp_path):
    result = run(tmp_path)
    assert json.loads(result.stdout) == {}
    assert "holds no metrics" in result.stderr


def test_the_output_is_never_the_source_and_a_failed_write_is_explained(tmp_path):
    (tmp_path / "a.json").write_text("{}")
    with pytest.raises(ConvergeError, match="the source itself"):
        run(tmp_path / "a.json", "-o", tmp_path / "a.json")
    with pytest.raises(ConvergeError, match="Cannot write"):
        run(tmp_path / "a.json", "-o", tmp_path)
