"""Secrets that reach a trainer by every road, and everything that a run then leaves."""

import json

from ..ci.nightly.workbench import converge

SECRETS = {
    "env": "literal-in-the-recipe",
    "url": "hunter2pw",
    "named": "passed-by-name",
    "ambient": "held-by-the-runner",
    "set": "given with --set",
}
TRAINER = """
print(*sys.argv, dict(os.environ), sep="\\n")
print(os.environ["INDEX"].partition("@")[0].rpartition(":")[2], flush=True)
(run_dir / "log.jsonl").write_text('{"step": 1, "reward": 1}')
(run_dir / "logs/deep").mkdir(parents=True)
for name in ("train.log", "deep/worker.err", "log_rank0.txt"):
    (run_dir / "logs" / name).write_text(repr(os.environ))
raise RuntimeError("refused " + os.environ["INNOCENT"])
"""


def test_no_secret_reaches_a_file_the_store_the_page_or_the_terminal(user):
    env = {"HF_TOKEN": SECRETS["env"], "INDEX": f"https://me:{SECRETS['url']}@host.invalid/simple"}
    user.script(TRAINER, env=env, pass_env=["INNOCENT"])
    user.env |= {"INNOCENT": SECRETS["named"], "GITHUB_TOKEN": SECRETS["ambient"]}
    override = ("--set", f"env.MY_PASSWORD={SECRETS['set']}")
    calls = [
        user.converge("run", *override, "--dry-run"),
        user.converge("run", *override, "--dry-run", "--json"),
        user.converge("run", *override, "-v", exits=3),
    ]
    del user.env["INNOCENT"], user.env["GITHUB_TOKEN"]
    user.converge("report", "--out", ".converge/page")
    kept = {str(call.args): (call.stdout + call.stderr).encode() for call in calls}
    kept |= {str(p): p.read_bytes() for p in user.root.glob(".converge/**/*") if p.is_file()}
    leaks = [(s, where) for s in SECRETS.values() for where in kept if s.encode() in kept[where]]
    assert leaks == []
    (run_dir,) = user.run_dirs()
    record = json.loads((run_dir / "verdict.json").read_text())
    assert record["log_tail"][-1] == "RuntimeError: refused REDACTED"
    assert record["reproduce"].endswith("--set env.MY_PASSWORD=REDACTED")
    assert "https://me:REDACTED@host.invalid" in (run_dir / "recipe.yaml").read_text()
    assert "python" in record["packages"]


def run_script(repo, monkeypatch, source, values, **keys):
    prelude = "import os, pathlib, sys\nos.chdir(sys.argv[1])\n"
    repo.write("train.py", prelude + source)
    repo.recipe("a", pass_env=list(values), max_steps=1, checks=['data["reward"][1] > 0'], **keys)
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    return converge("run", "a"), next(repo.root.glob(".converge/runs/a/*"))


def test_masking_changes_no_checkpoint_and_no_metric(repo, monkeypatch):
    source = """
os.mkdir("saved"), os.mkdir("db")
for name, start in [("saved/state.log", ""), ("db/000003.log", "\\0"), ("weights.txt", "")]:
    pathlib.Path(name).write_text(start + os.environ["INNOCENT"])
print(os.environ["INNOCENT"], '\\n{"step": 1, "reward": 1000000}')
"""
    values = {"INNOCENT": SECRETS["named"], "BUDGET": "1000000", "GOAL": "reward"}
    keys = {"metrics": "run.log", "checkpoints": ["saved"], "keep_checkpoints": True}
    result, run_dir = run_script(repo, monkeypatch, source, values, **keys)
    assert result.code == 0, result
    assert (run_dir / "run.log").read_text() == 'REDACTED \n{"step": 1, "reward": 1000000}\n'
    for name in ("saved/state.log", "db/000003.log", "weights.txt"):
        assert (run_dir / name).read_text().endswith(SECRETS["named"])


def test_a_quote_that_is_cut_short_keeps_no_half_of_a_secret(repo, monkeypatch):
    source = 'raise RuntimeError("x" * 170 + " " + os.environ["INNOCENT"])'
    result, run_dir = run_script(repo, monkeypatch, source, {"INNOCENT": "q7Zr2mXw9Lk4" * 3})
    assert result.code == 3
    assert "q7Zr" not in result.out + result.err + (run_dir / "verdict.json").read_text()
