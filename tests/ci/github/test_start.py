import pytest

from harness.ci.github import tree
from harness.ci.github.event import Ask, BotError, asks_in
from harness.recipe.project import Project

from ..nightly.workbench import IMPORT, converge, git
from .fake_github import BOT_ID, Fault


@pytest.mark.parametrize(
    ("body", "targets"),
    [
        ("/rerun-test a", ["a"]),
        ("Looks flaky.\r\n/rerun-test  `suites/x.py::t[a_*b*]` \r\n", ["suites/x.py::t[a_*b*]"]),
        ("> /rerun-test a\n\n/rerun-test b", ["b"]),
        ("/rerun-test", [""]),
        ("> quoted\n/rerun-test a", []),
        ("```\n/rerun-test a\n```", []),
        ("    /rerun-test a", []),
        ("`/rerun-test a`", []),
        ("Type `\n/rerun-test a\n` for that", []),
        ("- /rerun-test a", []),
        ("<!--\n\n/rerun-test a\n\n-->", []),
        ("<blockquote>\n\n/rerun-test a\n\n</blockquote>", []),
        ("Try /rerun-test a", []),
        ("/rerun-tests a", []),
    ],
)
def test_only_an_unquoted_command_at_the_start_of_a_line_counts(body, targets):
    assert [ask.target for ask in asks_in(body)] == targets


def test_options_may_stand_on_either_side_of_the_target():
    asked = Ask("/compare", "a--commit", commit="abc", expect="no-worse")
    assert asks_in("/compare --expect=no-worse `a--commit` --commit `abc`") == [asked]


@pytest.mark.parametrize("how", [{"kind": "Bot"}, {"action": "edited"}, {"on_pull": False}])
def test_bots_edits_and_issues_are_ignored_without_a_call(flow, github, how):
    flow.comment("/rerun-test a", **how)
    assert flow.start() is None and flow.started.code == 0
    assert github.calls == []


def test_the_bot_reacts_first_and_pins_the_head(flow, github):
    head = flow.open_pull()
    flow.comment("/rerun-test a", login="owner")
    assert flow.start()["commit"] == head
    assert github.calls[0].endswith("/reactions")
    assert github.reactions == [(1, BOT_ID, "eyes"), (1, BOT_ID, "rocket")]
    assert flow.replies == []


@pytest.mark.parametrize("login", ["triager", "stranger"])
def test_the_live_permission_decides_and_not_the_association(flow, github, login):
    flow.open_pull()
    flow.comment("/rerun-test a", login=login)
    assert flow.start() is None
    assert "write permission" in flow.replies[0]
    assert not any("/pulls/" in call for call in github.calls)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"head_repository": {"id": 2}}, "comes from a fork"),
        ({"head_repository": None}, "comes from a fork"),
        ({"state": "closed"}, "is closed"),
    ],
)
def test_forks_and_closed_pull_requests_are_refused_with_a_reason(flow, github, change, reason):
    flow.open_pull()
    vars(github).update(change)
    flow.comment("/rerun-test a")
    assert flow.start() is None
    assert reason in flow.replies[0]


def test_a_fork_runs_only_where_allowed_and_at_the_commit_that_was_named(flow, repo, github):
    repo.site(bot={"forks": True})
    reviewed = flow.open_pull()
    github.head_repository = {"id": 2}
    for unpinned in ("", f"--commit {reviewed[:12]}"):
        flow.comment(f"/rerun-test a {unpinned}")
        assert flow.start() is None and "its full SHA" in flow.replies[-1]
    flow.comment(f"/rerun-test a --commit {reviewed}")
    assert (flow.start()["commit"], flow.plan["branch"]) == (reviewed, "pull/12")
    flow.comment(f"/rerun-test a --commit {reviewed}")
    flow.push()
    assert flow.start() is None and "not that commit" in flow.replies[-1]


def test_a_push_after_the_comment_is_not_run(flow, github):
    before, after = "2026-12-31T23:59:00Z", "2027-01-01T00:00:05Z"
    github.pushes.append({"after": flow.open_pull(), "timestamp": before})
    github.head_repository["pushed_at"] = after  # to another branch
    flow.comment("/rerun-test a")
    assert flow.start() is not None
    head = flow.push()
    for listed in ([], [{"after": head, "timestamp": after}]):  # The list of pushes may lag.
        github.pushes += listed
        flow.comment("/rerun-test a")
        assert flow.start() is None and "pushed after this comment" in flow.replies[-1]


def test_a_refusal_stands_when_the_comment_is_delivered_again(flow, github):
    flow.open_pull()
    flow.comment("/rerun-test a", login="triager")
    assert flow.start() is None
    github.permissions["triager"] = "write"
    assert flow.start() is None and len(flow.replies) == 1


def test_a_file_a_test_id_or_a_recipe_names_what_runs(flow, repo):
    def add_tests():
        repo.recipe("a2")
        repo.recipe("b")
        tests = 'test_a = recipe_tests("a*")\ntest_b = recipe_tests("b")\n'
        repo.write("suites/test_x.py", f"{IMPORT}{tests}open('executed', 'w')\n")

    flow.open_pull(add_tests)
    for target, recipes in {
        "suites/test_x.py": ["a", "a2", "b"],
        "./suites/test_x.py::test_a": ["a", "a2"],
        "suites/test_x.py::test_a[a2]": ["a2"],
        "b": ["b"],
    }.items():
        flow.comment(f"/rerun-test {target}")
        assert [entry["recipe"] for entry in flow.start()["entries"]] == recipes
    assert flow.plan["entries"][0]["tests"][0]["id"] == "suites/test_x.py::test_b"
    assert not (repo.root / "executed").exists()


def test_a_target_that_cannot_run_as_named_is_refused(flow, repo):
    repo.recipe("gpu", resources={"gpus": 8})
    repo.recipe("many", name="m{{ n }}", matrix=[{"n": n} for n in range(21)])
    repo.write("suites/test_gsm8k.py", IMPORT + 'test_a = recipe_tests("a")\ndef test_b(): ...')
    repo.write("suites/test_many.py", IMPORT + 'test_m = recipe_tests("m*")')
    flow.open_pull()
    for target, reason in {
        "suites/test_gsm8.py": "Did you mean 'suites/test_gsm8k.py'",
        "a; touch x": "There is no test or recipe",
        "g*": "is a glob, and the bot takes one exact name, such as gpu",
        "a --expect no-worse": "--expect goes with /compare",
        "suites/test_many.py::test_m": "Name one recipe, such as m0",
        "": "one suite file, test id or recipe name",
        "a\n/rerun-test gpu": "takes one command",
        "gpu": "No runner has 1 x 8 GPUs",
        "suites/test_gsm8k.py": "also holds test_b",
        "suites/test_many.py": "has 21 recipes",
    }.items():
        flow.comment(f"/rerun-test {target}")
        assert flow.start() is None
        assert reason in flow.replies[-1]


def test_a_broken_recipe_is_reported_under_its_own_path(flow, repo):
    flow.open_pull(lambda: repo.recipe("a", max_step=3))
    flow.comment("/rerun-test a")
    assert flow.start() is None
    assert "`recipes/a.yaml: max_step: No such key." in flow.replies[0]


def test_a_recipe_cannot_read_the_trusted_machines_files(flow, repo):
    outside = repo.scratch / "private.yaml"
    outside.write_text("hunter2: 1")
    flow.open_pull(lambda: repo.recipe("a", extends=str(outside)))
    flow.comment("/rerun-test a")
    assert flow.start() is None
    assert "inside the repository" in flow.replies[0] and "hunter2" not in flow.replies[0]


def test_only_data_files_inside_the_tree_are_unpacked(repo, monkeypatch):
    (repo.scratch / "private.yaml").write_text("hunter2: 1")
    repo.write("configs/b.yaml", "max_steps: 1")
    for name, target in {"out.yaml": repo.scratch / "private.yaml", "in": "../configs"}.items():
        (repo.root / "recipes" / name).symlink_to(target)
    commit, trusted = repo.commit(), Project(repo.root)
    with tree.project_at(commit, trusted) as head:
        found = {str(path.relative_to(head.root)) for path in head.root.rglob("*.*")}
        assert found == {"converge.yaml", "recipes/a.yaml", "configs/b.yaml"}
        assert (head.root / "recipes/in/b.yaml").read_text() == "max_steps: 1"
    monkeypatch.setattr(tree, "MAX_FILES", 1)
    with pytest.raises(BotError, match="over the limit"), tree.project_at(commit, trusted):
        pass


def test_a_commit_is_fetched_and_read_as_it_is_whatever_its_attributes_say(repo):
    suite = IMPORT + 'test_a = recipe_tests("a", also=print)  # $Format:%H$'
    repo.commit()
    git(repo.root, "push", "--quiet", "origin", "main")
    git(repo.scratch, "clone", "--quiet", "--depth=1", repo.origin.as_uri(), "trusted")
    repo.write("suites/test_a.py", suite)
    repo.write(".gitattributes", "/suites export-ignore\n*.py export-subst\n")
    commit = repo.commit()
    git(repo.root, "push", "--quiet", "origin", "HEAD:refs/pull/12/head")
    with tree.project_at(commit, Project(repo.scratch / "trusted")) as head:
        assert (head.root / "suites/test_a.py").read_text() == suite
    assert not (repo.scratch / "trusted/suites").exists()


@pytest.mark.parametrize("mode", ["120000", "160000"])
def test_a_link_or_a_submodule_cannot_hide_a_suite(repo, mode):
    named = git(repo.root, "rev-parse", repo.commit() + ":train.py" * (mode == "120000"))
    git(repo.root, "update-index", "--add", "--cacheinfo", f"{mode},{named},suites")
    git(repo.root, "commit", "--quiet", "-m", "hide")
    with pytest.raises(BotError, match="suites is a"), tree.project_at("HEAD", Project()):
        pass


def test_a_redelivered_event_starts_nothing_and_says_nothing_twice(flow, github):
    flow.open_pull()
    github.reactions += [(1, fan, "rocket") for fan in range(5)]  # The bot's is on page 3.
    flow.comment("/rerun-test a")
    assert flow.start() is not None
    github.faults = [Fault("POST .*/reactions", 502)]
    assert flow.start() is None
    for _ in range(4):
        github.add_comment(8, "chatter")
    flow.comment("/rerun-test nothing")
    flow.start()
    flow.start()
    assert len(flow.replies) == 1


def test_of_two_runs_that_race_only_one_starts(flow, github, monkeypatch):
    flow.open_pull()
    flow.comment("/rerun-test a")
    assert flow.start() is not None
    monkeypatch.setattr("harness.ci.github.api.Repository.has_rocket", lambda *_: False)
    assert flow.start() is None


def test_rate_limits_are_waited_out_and_server_errors_retried(flow, github):
    flow.open_pull()
    flow.comment("/rerun-test a")
    github.faults = [
        Fault("GET .*/reactions", 403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1}),
        Fault("permission", 429, {"retry-after": 30}),
        Fault("pulls", 503),
        Fault("pulls", None),
    ]
    assert flow.start() is not None
    assert flow.waits == [1, 31, 1, 2]


def test_a_rocket_that_lands_behind_a_server_error_still_starts_the_run(flow, github):
    flow.open_pull()
    flow.comment("/rerun-test a")
    answer = github.answer

    def lose_the_rockets_answer(method, path, query, body):
        if "compare" in path:
            github.faults.append(Fault("POST .*/reactions", 502, lands=True))
        return answer(method, path, query, body)

    github.answer = lose_the_rockets_answer
    assert flow.start() is not None and github.faults == []


@pytest.mark.parametrize(
    ("faults", "reason"),
    [
        ([Fault("permission", 500) for _ in range(5)], "GitHub answered 500"),
        ([Fault("permission", 403)], "token and permissions"),
        ([Fault("permission", 403, {"retry-after": 3600})], "Try in 60 minutes"),
    ],
)
def test_a_permission_that_cannot_be_looked_up_is_not_granted(flow, github, faults, reason):
    flow.open_pull()
    flow.comment("/rerun-test a")
    github.faults = list(faults)
    assert flow.start() is None
    assert reason in flow.replies[0]


def test_outside_a_workflow_the_commands_say_what_is_missing(flow, repo, monkeypatch):
    (repo.scratch / "event.json").write_text('{"action": "opened"}')
    assert "not an issue_comment event" in converge("github", "start", "--out", "p").err
    flow.comment("/rerun-test a")
    monkeypatch.delenv("GITHUB_TOKEN")
    result = converge("github", "start", "--out", "p")
    assert result.code == 2 and "GITHUB_TOKEN is not set" in result.err
