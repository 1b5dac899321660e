import json
import subprocess
import sys

import pytest

from check_metrics.cli import main


@pytest.fixture
def saved(tmp_path):
    def save(name, level, metric="m"):
        path = tmp_path / f"{name}.json"
        path.write_text(json.dumps({metric: {str(step): level for step in range(1, 21)}}))
        return str(path)

    return save


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (['mean(data["m"]) > 0.9'], 0),
        (['mean(data["m"]) > 0.99'], 1),
        (['mean(data["m"]) >'], 2),
        (['mean(data["m"]) > 0.9', "--max-steps", "0"], 2),
        (['mean(data["m"]) > 0.9', "--max-steps", "21"], 3),
        (['mean(data["m"]) > 0.9', "--max-steps", "20", "--final-step", "m=30"], 3),
    ],
)
def test_exit_status(saved, arguments, code):
    assert main([saved("run", 0.95), *arguments]) == code


def test_the_table_gives_the_whole_check_and_its_evidence(saved, capsys):
    text = 'mean(data["[red]m[/red]"], range_start=MAX_STEPS-4) > 0.9'
    main([saved("run", 0.95, "[red]m[/red]"), text, "--max-steps", "20"])
    row = next(line for line in capsys.readouterr().out.splitlines() if text in line)
    assert row.replace(text, "").split() == ["PASS", "0.95", "+0.05", "16-20", "5"]


def test_a_narrow_table_wraps_and_loses_nothing(saved, capsys):
    main([saved("run", 0.95, "q" * 90), f'data["{"q" * 90}"][3] > 0', "--table-width", "60"])
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 60
    assert printed.count("q") == 90


def test_control_characters_do_not_reach_the_terminal(saved, capsys):
    main([saved("run", 0.95, "m\x1b[2J"), 'mean(data["m\x1b[2J"]) > 0', 'mean(data["m"]) > 0'])
    assert "\x1b" not in capsys.readouterr().out


def test_json_is_strict_even_after_nan(saved, capsys):
    assert main([saved("run", "NaN"), 'max(data["m"]) < 1', "--json"]) == 1
    printed = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert printed["status"] == "fail"
    assert {"check", "status", "value", "message"} <= printed["checks"][0].keys()


def test_suspect_then_fail(saved):
    call = [saved("run", 0.5), 'not_below_baseline(data["m"])']
    call += [f"--baseline={saved(f'b{i}', 0.9 + i / 100)}" for i in range(5)]
    assert main(call) == 4
    assert main([*call, "--rerun", saved("r1", 0.51), "--rerun", saved("r2", 0.49)]) == 1
    assert main([*call, "--rerun", call[0]]) == 2


def test_a_json_history_needs_no_heavy_import(saved):
    command = ["-X", "importtime", "-m", "check_metrics", saved("run", 1), 'mean(data["m"]) > 0']
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "check_metrics.judge" in imported
    assert not imported & {"numpy", "pandas", "scipy", "torch", "pydantic", "harness"}
