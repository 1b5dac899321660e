"""`/compare` on a pull request."""

import json

from ..nightly.workbench import converge


def compare(flow, rest=""):
    flow.comment(f"/compare {rest}")
    assert flow.start(), flow.replies
    flow.test()
    return flow.reply()


def edit_trainer(repo, old, new):
    return lambda: repo.write("train.py", (repo.root / "train.py").read_text().replace(old, new))


def test_a_refactor_passes_and_a_change_fails_with_its_step(flow, repo):
    command = ["{{ python }}", "train.py", "{{ run_dir }}"]
    repo.recipe("a", suites=["smoke"], command=command, checks=['max(data["reward"]) > 2'])
    flow.open_pull(edit_trainer(repo, "run_dir", "folder"))
    assert "identical" in compare(flow) and flow.replied.code == 0
    flow.push(edit_trainer(repo, "0.95", "0.96"))
    assert "changed at step 1" in compare(flow, "a") and flow.replied.code == 1
    stored = json.loads(converge("history", "--json").out)
    assert [(run["trigger"], run["status"]) for run in stored] == [
        ("compare", "fail"),
        ("compare", "pass"),
    ]
    flow.reply()
    assert len(json.loads(converge("history", "--json").out)) == 2
    assert "The last /compare of a did not pass" in flow.rerun()


def test_a_change_that_never_ran_passes_only_if_the_comment_allows_it(flow, repo):
    repo.recipe("a", command=["{{ python }}", "train.py", "{{ run_dir }}"])
    flow.open_pull(lambda: repo.write("unused.py", "x = 1"))
    assert "--allow-untested" in compare(flow, "a") and flow.replied.code == 3
    assert compare(flow, "a --allow-untested").startswith("✅")


def test_a_comparison_that_never_reports_is_incomplete(flow):
    flow.open_pull()
    flow.comment("/compare a --expect no-worse")
    assert flow.start()["entries"][0]["compare"]["expect"] == "no-worse"
    assert "never reported" in flow.reply() and flow.replied.code == 3


def test_it_takes_the_same_rights_and_needs_something_to_compare(flow):
    flow.open_pull()
    flow.comment("/compare a", login="triager")
    assert flow.start() is None and "write permission" in flow.replies[-1]
    flow.comment("/compare")
    assert flow.start() is None and "Write /compare and then" in flow.replies[-1]
