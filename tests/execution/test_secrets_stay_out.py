"""Secrets that reach a trainer by every road, and everything that a run then leaves."""

import json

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
