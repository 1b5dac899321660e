import subprocess
import sys
from types import SimpleNamespace

from harness.probe.converge_probe import cost
from harness.probe.converge_probe.log import ProcessLog
from harness.runs.probing import process_logs


def test_the_probes_own_time_is_left_out(tmp_path, monkeypatch):
    now, hooks = [0.0], []
    monkeypatch.setattr(cost, "running_time", lambda: now[0])
    registry = SimpleNamespace(register_optimizer_step_post_hook=hooks.append)
    monkeypatch.setitem(sys.modules, "torch.optim.optimizer", registry)
    monkeypatch.setenv("CONVERGE_PROBE_LAUNCH", "1")
    torch = SimpleNamespace(cuda=SimpleNamespace(is_initialized=lambda: False))
    clock = cost.StepClock(torch, ProcessLog(tmp_path / "probe"))
    clock.install()
    for _ in range(3):
        now[0] += 2
        with clock.guard("measure"), clock.guard("measure a part"):
            now[0] += 5
        hooks[0](SimpleNamespace(param_groups=[{}]))
    (records,) = process_logs(tmp_path)
    assert [record["tick"] for record in records[1:]] == [2, 4, 6]


def test_only_the_metrics_are_written_line_by_line(tmp_path):
    opener = cost._LineBuffered(open, str(tmp_path / "log.jsonl"))
    for name, expected in (("log.jsonl", "step\n"), ("log.jsonl.other", "")):
        with opener(tmp_path / name, "w") as file:
            print("step", file=file)
            assert (tmp_path / name).read_text() == expected


def test_a_workers_memory_is_counted():
    before = cost.memory_in_use()
    leak = [sys.executable, "-c", "held = b'x' * 10**8; print(flush=True); input()"]
    with subprocess.Popen(leak, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        during = cost.memory_in_use()
        worker.communicate(b"\n")
    assert during - before > 9e7
