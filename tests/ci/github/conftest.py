import contextlib
import json
import os
import time
from types import SimpleNamespace
from unittest import mock

import githubkit.core
import pytest
from githubkit_schemas.latest import models

from harness.ci.github import api

from ..nightly.workbench import converge, git
from .fake_github import BOT_ID, PULL, REPOSITORY, RUN_ID, TOKEN, FakeGitHub, example


class Workflow:
    """Does what the workflow's three jobs do, each in a checkout of its own."""

    def __init__(self, repo, github):
        self.repo, self.github, self.waits, self._runs = repo, github, [], 0

    def open_pull(self, edit=lambda: None):
        """Commits what is there to main, and then `edit` to the pull request's branch."""
        self.repo.commit()
        git(self.repo.root, "branch", "feature")
        return self.push(edit)

    def push(self, edit=lambda: None):
        git(self.repo.root, "checkout", "--quiet", "feature")
        edit()
        self.repo.write("pushes", git(self.repo.root, "rev-parse", "HEAD"))
        head = self.repo.commit()
        git(self.repo.root, "checkout", "--quiet", "main")
        return head

    def comment(self, body, login="maintainer", kind="User", action="created", on_pull=True):
        self.comment_id = self.github.add_comment(7, body)["id"]
        event = example(
            models.WebhookIssueCommentCreated,
            comment={
                "id": self.comment_id,
                "body": body,
                "user": {"login": login, "type": kind},
                "author_association": "OWNER",
            },
            issue={"number": PULL} | ({"pull_request": {"url": "x"}} if on_pull else {}),
            repository={"full_name": REPOSITORY},
        )
        (self.repo.scratch / "event.json").write_text(json.dumps(event | {"action": action}))

    def start(self):
        """The plan, if the test jobs would start."""
        self._runs += 1
        self.folder = self.repo.scratch / f"run{self._runs}"
        self.results = self.folder / "results"
        self.started = converge("github", "start", "--out", self.folder / "plan")
        path = self.folder / "plan" / "plan.json"
        self.plan = json.loads(path.read_text()) if path.exists() else None
        return self.plan

    def test(self, **env):
        checkout = self.folder / "checkout"
        if not checkout.exists():
            git(self.repo.root, "worktree", "add", "--detach", checkout, self.plan["commit"])
        bare = {name: value for name, value in os.environ.items() if name != "GITHUB_TOKEN"}
        bare |= {name: str(value) for name, value in env.items()}
        with contextlib.chdir(checkout), mock.patch.dict(os.environ, bare, clear=True):
            folders = ["--out", self.folder / "work", "--upload", self.results]
            converge("nightly", "run", self.folder / "plan", *folders)

    def reply(self, *options):
        self.replied = converge("github", "reply", self.folder / "plan", self.results, *options)
        return self.replies[-1]

    def rerun(self, target="a", **env):
        self.comment(f"/rerun-test {target}")
        assert self.start(), (self.started, self.replies)
        self.test(**env)
        return self.reply()

    @property
    def replies(self):
        return [c["body"] for c in self.github.comments if c["user"]["id"] == BOT_ID]


@pytest.fixture
def repo(repo):
    repo.site(runners=[{"label": "stage-c-8-gpu-h200"}])
    repo.recipe("a")
    return repo


@pytest.fixture
def github(repo):
    server = FakeGitHub(repo.root)
    yield server
    server.close()
    assert server.violations == []


@pytest.fixture
def flow(repo, github, monkeypatch):
    for name, value in {
        "GITHUB_EVENT_PATH": repo.scratch / "event.json",
        "GITHUB_API_URL": github.url,
        "GITHUB_SERVER_URL": "https://github.invalid",
        "GITHUB_RUN_ID": RUN_ID,
        "GITHUB_TOKEN": TOKEN,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, str(value))
    made = Workflow(repo, github)
    clock = SimpleNamespace(**{**vars(time), "sleep": made.waits.append})
    monkeypatch.setattr(githubkit.core, "time", clock)
    monkeypatch.setattr(api, "time", clock)
    return made
