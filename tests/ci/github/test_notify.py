# ruff: noqa: F811  (fixtures are imported)
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from githubkit_schemas.latest import models

from harness.reports.notifications import slack

from ...reports.conftest import converge, nights, project  # noqa: F401
from .fake_github import BOT_ID, REPOSITORY, TOKEN, FakeGitHub, Fault, example

HOSTILE = "RuntimeError: `x` @channel <!here> <@U1234567> @octocat #1 https://me:hunter2@host"


class GitHubWithIssues(FakeGitHub):
    def __init__(self):
        super().__init__(checkout=None)
        self.issues, self.said, self.sees_teams = [], {}, True

    def add_issue(self, title, body, labels, user=BOT_ID):
        number = len(self.issues) + 1
        url = f"https://github.invalid/issues/{number}"
        issue = {"number": number, "html_url": url, "user": {"id": user}, "state": "open"}
        self.issues.append(issue | {"title": title, "body": body, "labels": labels})
        self.said[number] = []
        return self.issues[-1]

    def answer(self, method, path, query, body):
        match [method, *path.removeprefix(f"/repos/{REPOSITORY}/").split("/")]:
            case ["GET", "", "orgs", "acme", "teams", "rl"]:
                if self.sees_teams:
                    return 200, example(models.TeamFull), {}
                return 404, example(models.BasicError, message="Not Found"), {}
            case ["GET", "issues"]:
                found = [i for i in self.issues if i["state"] == query["state"]]
                found = [issue for issue in found if query["labels"] in issue["labels"]]
                return 200, *self._page(models.Issue, found, path, query)
            case ["POST", "issues"]:
                models.ReposOwnerRepoIssuesPostBody.model_validate(body)
                assert len(body["title"]) <= 256 and len(body["body"]) <= 65_536
                return 201, example(models.Issue, **self.add_issue(**body)), {}
            case ["PATCH", "issues", number]:
                models.ReposOwnerRepoIssuesIssueNumberPatchBody.model_validate(body)
                (issue := self.issues[int(number) - 1]).update(body)
                return 200, example(models.Issue, **issue), {}
            case ["GET", "issues", number, "comments"]:
                return 200, *self._page(models.IssueComment, self.said[int(number)], path, query)
            case ["POST", "issues", number, "comments"]:
                self.said[int(number)].append(comment := self.add_comment(BOT_ID, body["body"]))
                return 201, example(models.IssueComment, **comment), {}
        return super().answer(method, path, query, body)


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"]
        status = self.server.statuses.get(self.path, 200)
        self.server.posts += [(self.path, text)] * (status == 200)
        self.send_response(status)
        self.send_header("Location", "/login")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def owned(project, monkeypatch):
    for name in ("CONVERGE_WEBHOOK", "CONVERGE_STORE_BRANCH"):
        monkeypatch.delenv(name, raising=False)
    (project / "recipes").mkdir()
    for name, owner in (("a", "alice"), ("b", "@acme/rl")):
        recipe = {"stack": "command", "command": ["true"], "owners": [owner]}
        (project / f"recipes/{name}.yaml").write_text(json.dumps(recipe))


@pytest.fixture
def webhook(owned, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.posts, server.statuses = [], {}
        monkeypatch.setenv("CONVERGE_WEBHOOK", f"http://127.0.0.1:{server.server_port}/all")
        monkeypatch.setenv("ALICES", f"http://127.0.0.1:{server.server_port}/alice")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def github(project, monkeypatch):
    server = GitHubWithIssues()
    (project / "converge.yaml").write_text("notify: {issues: true, owners: {alice: {github: al}}}")
    for name, value in {"REPOSITORY": REPOSITORY, "TOKEN": TOKEN, "API_URL": server.url}.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    yield server
    server.close()
    assert server.violations == []


@pytest.fixture
def night(nights, converge):
    """Stores one more night, in which recipe a, b and so on have these outcomes, and notifies."""
    numbers = iter(range(100))

    def call(outcomes, *options, **fields):
        number = next(numbers)
        for recipe, outcome in zip("abc", outcomes.split(), strict=False):
            if outcome != "-":
                nights.add(recipe, number, outcome, **fields)
        return converge("notify", *options)

    return call


def test_a_webhook_hears_once_of_each_red_spell_and_nothing_on_quiet_nights(night, webhook):
    counts = []
    for outcomes in ("pass", "lost", "fail", "fail", "lost", "crash", "pass", "pass", "fail"):
        assert night(f"{outcomes} pass").status == 0
        counts.append(len(webhook.posts))
    assert counts == [0, 0, 1, 1, 1, 1, 1, 1, 2]
    text = webhook.posts[0][1]
    assert "`a`: fail since 2026-03-03 `alice`" in text
    assert "commit 000000000 → 020202020" in text


def test_a_quarantined_recipe_and_a_dry_run_send_nothing(night, webhook):
    night("fail", quarantine="flaky (until 2099-01-01)")
    assert "Would post to CONVERGE_WEBHOOK" in night("fail", "--dry-run").out
    assert webhook.posts == []
    night("fail")
    assert len(webhook.posts) == 1


@pytest.mark.parametrize("status", [500, 302])
def test_a_failed_delivery_is_made_next_time_and_holds_up_no_other(night, webhook, project, status):
    site = "notify: {owners: {alice: {slack: U024BE7LH, webhook_env: ALICES}}}"
    (project / "converge.yaml").write_text(site)
    webhook.statuses["/alice"] = status
    failed = night("fail fail")
    assert (failed.status, [path for path, _ in webhook.posts]) == (3, ["/all"])
    assert f"ALICES: The webhook answered {status}" in failed.err
    assert "127.0.0.1" not in failed.err
    webhook.statuses.clear()
    assert night("fail fail").status == 0
    assert [path for path, _ in webhook.posts] == ["/all", "/alice"]
    assert "<@U024BE7LH>" in webhook.posts[1][1]


def test_an_owners_webhook_may_be_listed_and_until_then_the_sites_hears(
    night, webhook, project, monkeypatch
):
    (project / "converge.yaml").write_text("notify: {owners: {alice: {webhook_env: HERS}}}")
    unset = night("fail")
    assert unset.status == 3 and "HERS=URL to the secret CONVERGE_WEBHOOKS" in unset.err
    monkeypatch.setenv("CONVERGE_WEBHOOKS", f"BOBS=x\r\nHERS={os.environ['ALICES']}?a=b\r\n")
    assert night("fail").status == 0
    assert [path for path, _ in webhook.posts] == ["/all", "/alice?a=b"]


def test_a_team_is_not_told_until_a_token_that_can_see_it_mentions_it(night, github):
    github.sees_teams = False
    for _ in range(2):
        unseen = night("pass fail")
        assert unseen.status == 3 and "@acme/rl was not notified" in unseen.err
    github.sees_teams = True
    assert [night("pass fail").status for _ in range(2)] == [0, 0]
    (reminder,) = github.said[1]
    assert len(github.issues) == 1 and reminder["body"].startswith("@acme/rl, ")


def test_a_long_list_is_split_and_loses_no_recipe(night, webhook, monkeypatch):
    monkeypatch.setattr(slack, "MAX_MESSAGE", 200)
    night("fail fail fail")
    assert sum(text.count("•") for _, text in webhook.posts) == 3
    assert len(webhook.posts) > 1 and all("Cause:" in text for _, text in webhook.posts)


def test_text_from_a_log_mentions_nobody(night, webhook, github):
    night("crash", cause="exception: RuntimeError", log_tail=[HOSTILE])
    ((_, text),), (issue,) = webhook.posts, github.issues
    assert "channel" in text
    assert not any(word in text for word in ("@channel", "<!", "<@", "hunter2"))
    assert "@octocat" not in issue["title"]
    outside_code = issue["body"].replace(issue["body"].split("``")[1], "")
    assert outside_code.count("@") == 1 and "Owners: @al\n" in outside_code


def test_one_issue_for_each_cause_which_closes_when_all_its_recipes_are_green(night, github):
    night("pass pass pass")
    assert github.calls == []
    night("fail pass crash")
    night("fail fail crash")
    crashed, failed = github.issues
    (added,) = github.said[failed["number"]]
    assert "@acme/rl" in added["body"] and "**a**" not in added["body"]
    night("pass - pass")
    assert (crashed["state"], failed["state"]) == ("closed", "open")
    night("pass pass pass")
    assert (failed["state"], len(github.issues)) == ("closed", 2)
    github.calls.clear()
    assert "nothing new" in night("pass pass pass").out
    assert github.calls == []


@pytest.mark.parametrize("lands", [True, False])
def test_an_issue_whose_answer_was_lost_is_not_opened_twice(night, github, lands):
    github.faults.append(Fault("POST .*/issues$", 502, lands=lands))
    assert night("fail").status == 3
    assert night("fail").status == 0
    assert (len(github.issues), github.said[1]) == (1, [])
    night("pass")
    assert github.issues[0]["state"] == "closed"


def test_an_issue_closed_by_hand_stays_closed_and_a_strangers_copy_is_ignored(night, github):
    night("fail")
    github.issues[0]["state"] = "closed"
    copy = github.add_issue("Mine", github.issues[0]["body"], labels=[], user=7)
    night("fail fail")
    night("pass pass")
    assert [issue["state"] for issue in github.issues] == ["closed", "open", "closed"]
    assert github.said[1] == github.said[copy["number"]] == []


def test_with_no_channel_it_says_how_to_set_one_up(night):
    done = night("fail")
    assert (done.status, "Set CONVERGE_WEBHOOK" in done.out) == (0, True)
