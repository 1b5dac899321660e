import errno
import os
import subprocess
import sys

import pytest
import typer.main
from typer.testing import CliRunner

from check_metrics.exits import exit_status_of
from harness.cli.app import app
from harness.launchers.cluster import ClusterUnreachable
from harness.runs.store import StoreError


def test_help_lists_every_command_under_a_task():
    printed = CliRunner().invoke(app, ["--help"]).output
    assert printed.index("Look into a red run:") < printed.index("\n  bisect ")
    for name in typer.main.get_command(app).commands:
        assert printed.count(f"\n  {name} ") == 1, name


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (OSError(errno.ENOSPC, "No space left", "runs/a"), 3, "left: runs/a. Free some space"),
        (TimeoutError(), 3, "TimeoutError"),
        (ClusterUnreachable("No answer."), 3, "No answer."),
        (StoreError("It is locked."), 2, "It is locked."),
        (KeyError("oops"), 70, "This is a bug"),
    ],
)
def test_no_error_exits_as_a_failed_check_does(error, status, words, capsys):
    def command():
        raise error

    assert exit_status_of("converge", command) == status
    printed = capsys.readouterr().err
    assert words in printed and ("Traceback" in printed) == (status == 70)


def test_output_that_cannot_be_written_is_no_failed_check(tmp_path):
    (tmp_path / "log.json").write_text('{"loss": {"1": 0.5}}')
    call = [sys.executable, "-m", "check_metrics", tmp_path / "log.json", 'max(data["loss"]) < 1']
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert subprocess.run(call, stdout=full, stderr=full).returncode == 3
    reader, writer = os.pipe()
    os.close(reader)
    closed = subprocess.run([sys.executable, "-m", "harness", "schema"], stdout=writer)
    os.close(writer)
    assert closed.returncode == 141
