"""An interrupted audit goes on, but only from runs that would say the same now."""

import json
import signal
import time

import pytest

from check_metrics import ConvergeError
from harness.execution.run_cache import RunCache


def done(lab, *words):
    return lab.audit("--dry-run", *words)["done"]


@pytest.fixture
def interrupt(lab, monkeypatch):
    """Runs an audit, and presses Ctrl-C just before it would have ended."""

    def press(*_):
        raise KeyboardInterrupt

    def run(compare="--no-compare"):
        with monkeypatch.context() as patched:
            patched.setattr("harness.tools.audit.running.result_of", press)
            lab.call("audit", "--controls", 1, compare, exits=130)

    return run


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_it_goes_on_after_a_signal_and_a_finished_one_starts_anew(lab, ending):
    go = lab.root / "go.log"  # No run depends on a log.
    lab.recipe(env={"GO": str(go)})
    lab.faults(gap="gap", slow="hang")
    with lab.user.start("audit", "--controls", 1, "--jobs", 1) as process:
        deadline = time.monotonic() + 120
        while len(lab.user.run_dirs()) < 3 and time.monotonic() < deadline:
            time.sleep(0.05)
        try:
            with pytest.raises(ConvergeError, match="Another call is running this audit"):
                lab.audit()
        finally:
            process.send_signal(ending)
            process.communicate(timeout=60)
            go.touch()
    assert process.returncode == (130 if ending == signal.SIGTERM else -ending)
    result = lab.audit("--no-compare", exits=1)
    assert "2 are done already" in result["err"]
    assert [fault["status"] for fault in result["faults"].values()] == ["caught", "missed"]
    assert len(lab.user.run_dirs()) == 4
    assert done(lab) == 0


def test_only_cells_that_would_say_the_same_are_reused(lab, interrupt):
    lab.commit()
    (lab.root / "untracked.yaml").write_text("lr: 1")
    lab.faults(gap="gap", flat={"set": {"params.lr": 0}})
    interrupt()
    assert (done(lab), done(lab, "--fresh")) == (3, 0)
    (lab.root / "nohup.out").write_text("The audit takes 3 runs.")
    assert done(lab) == 3
    lab.faults(gap="gap", flat={"set": {"params.lr": 1e-9}})
    assert done(lab) == 2
    for name in ("train.py", "untracked.yaml", "recipes/mine.yaml"):
        before = (lab.root / name).read_text()
        (lab.root / name).write_text(before + "\n")
        assert done(lab) == 0, name
        (lab.root / name).write_text(before)
    assert done(lab) == 2
    (lab.root / "untracked.yaml").write_text("lr: 2")
    assert "started anew, since its code" in lab.audit("--no-compare")["err"]
    assert len(lab.user.run_dirs()) == 6


def test_checks_and_baselines_count_even_where_git_ignores_them(lab, interrupt):
    def pin(level):
        paths = [lab.root / f"past{number}.json" for number in range(3)]
        for number, path in enumerate(paths):
            path.write_text(json.dumps({"norm": dict.fromkeys(range(1, 21), level + number / 99)}))
        lab.call("baseline", "pin", "mine", *paths, "--reason", "A test")

    (lab.root / ".gitignore").write_text("recipes/\npast*")
    check = 'not_above_baseline(data["norm"])'
    lab.recipe(checks=[check])
    lab.faults(gap="gap")
    pin(1.0)
    interrupt()
    assert done(lab) == 2
    lab.recipe(checks=[check, 'max(data["norm"]) < 9'])
    assert done(lab) == 0
    interrupt()
    assert done(lab) == 2
    pin(1.1)
    assert done(lab) == 0


def test_a_damaged_cell_is_run_again(lab, interrupt):
    lab.faults(gap="gap")
    interrupt()
    cells = lab.root.glob(".converge/cache-index/audit-*/*/*.json")
    next(cells).write_text("{")
    assert done(lab) == 1


def test_an_edit_during_the_audit_reaches_no_run(lab, monkeypatch):
    lab.faults(gap="gap")
    monkeypatch.setattr(RunCache, "add_outcome", lambda *_: (lab.root / "train.py").write_text("?"))
    (cell,) = lab.audit("--jobs", 1)["faults"]["gap"]["cells"]
    assert (cell["status"], cell["compared"]["finding"]) == ("caught", "changed")


def test_reruns_and_comparisons_are_not_made_twice(lab, interrupt):
    paths = [lab.root / f"past{number}.json" for number in range(5)]
    for number, path in enumerate(paths):
        path.write_text(json.dumps({"norm": dict.fromkeys(range(1, 21), 0.99 + number / 200)}))
    lab.recipe(checks=['near_baseline(data["norm"])'])
    lab.call("baseline", "pin", "mine", *paths, "--reason", "A test")
    lab.faults(shift={"set": {"env.SHIFT": 1}})
    interrupt("--compare")
    made = lab.user.run_dirs()
    (cell,) = lab.audit()["faults"]["shift"]["cells"]
    assert (cell["status"], cell["compared"]["finding"]) == ("caught", "changed")
    assert lab.user.run_dirs() == made
