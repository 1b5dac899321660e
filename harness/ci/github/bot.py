"""The bot's two trusted steps: authorise and plan before the test jobs, judge and reply after."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self, get_args

from check_metrics import ConvergeError
from check_metrics.english import counted
from check_metrics.verdict import Status
from harness.ci.github import reply
from harness.ci.github.api import ApiError, Pull, Repository
from harness.ci.github.edits import edits_of
from harness.ci.github.event import COMPARE, RERUN, VERIFY, Ask, BotError, Command, read_command
from harness.ci.github.job_endings import endings_of
from harness.ci.github.targets import resolve, usage
from harness.ci.github.tree import project_at
from harness.ci.nightly.collect import collect
from harness.ci.nightly.judging import Judged
from harness.ci.nightly.plan import CompareWith, Plan, SuiteTest, read_plan, write_plan
from harness.ci.nightly.planning import make_plan, write_snapshot
from harness.ci.nightly.publishing import published
from harness.ci.nightly.store_branch import with_store
from harness.judge.verdicts import overall_status
from harness.recipe.discovery import SITE_FILE
from harness.recipe.project import Project
from harness.reports.markdown.text import code, name
from harness.runs.comparison import Expectation
from harness.runs.plan import plan_run
from harness.runs.provenance import Checkout
from harness.runs.state import state_of
from harness.runs.store import Store, open_store

_EXPECTATIONS = get_args(Expectation)


@dataclass(frozen=True)
class Bot:
    """`project` is the default branch's checkout."""

    command: Command
    repository: Repository
    project: Project
    run_id: int
    run_url: str

    @classmethod
    def from_environment(cls) -> Self | None:
        """None if the workflow's event is not a command."""
        command = read_command(Path(_variable("GITHUB_EVENT_PATH")))
        if command is None:
            return None
        token, api_url = _variable("GITHUB_TOKEN"), _variable("GITHUB_API_URL")
        if not (run_id := _variable("GITHUB_RUN_ID")).isdecimal():
            raise BotError(f"GITHUB_RUN_ID is {run_id!r}. Set it to the workflow run's number.")
        run_url = f"{_variable('GITHUB_SERVER_URL')}/{command.repository}/actions/runs/{run_id}"
        repository = Repository(command.repository, token, api_url)
        return cls(command, repository, Project(), int(run_id), run_url)

    def start(self, folder: Path) -> str:
        """Writes a plan only if the tests are to run. Returns a line for the log."""
        comment = self.command.comment_id
        me, _ = self.repository.react(comment, "eyes")
        # The bot's rocket is the record of a start, and its reply that of a refusal.
        if self.repository.has_rocket(comment, me) or self.repository.find_comment(
            self.command.pull_number, me, self._marker
        ):
            return "This comment has been acted on already."
        try:
            plan = self._plan(self._authorise(), folder)
        except ConvergeError as error:
            return f"Refused: {self._say(me, reply.refusal(str(error), self.run_url))}"
        if not self.repository.react(comment, "rocket")[1]:
            return "Another run has just acted on this comment."
        write_plan(plan, folder)
        return f"Planned {counted(len(plan.jobs), 'job')} on {plan.commit}."

    def finish(self, folder: Path, results: Path, wandb: str | None) -> tuple[Status, str]:
        """Returns the status, and the reply's URL."""
        status: Status = "incomplete"
        text = reply.unjudged("The job stopped unexpectedly. Its log says why.", self.run_url)
        try:
            plan = read_plan(folder)
            endings = endings_of(plan, self.repository, self.run_id)
            with project_at(plan.commit or "", self.project) as head:

                def work(kept: Project) -> tuple[list[Judged], list[str]]:
                    store = open_store(kept)
                    judged = collect(plan, folder, results, head, store, endings)
                    return judged, _red_comparisons(plan, store)

                judged, warnings = with_store(self.project, work)
                judged = published(judged, self.project, wandb)
            plan.warnings += warnings
            status = overall_status([one.record for one in judged])
            text = reply.result(plan, judged, endings, self.run_url, self._head_now())
        except ConvergeError as error:
            text = reply.unjudged(str(error), self.run_url)
        finally:
            # Someone is waiting for an answer, whatever went wrong.
            me, _ = self.repository.react(self.command.comment_id, "eyes")
            url = self._say(me, text)
        return status, url

    def _authorise(self) -> Pull:
        if not self.repository.may_write(self.command.author):
            raise BotError("Only someone with write permission here can start a test. Ask one.")
        pull, (ask, *others) = self.repository.pull(self.command.pull_number), self.command.asks
        if pull.is_fork and not self.project.site.bot.forks:
            raise BotError(
                "This pull request comes from a fork, and a fork's code does not run on this "
                "repository's runners. Review it, push it to a branch here, and ask there. Or "
                f"allow forks with `bot: {{forks: true}}` in {SITE_FILE}."
            )
        if not pull.is_open:
            raise BotError("This pull request is closed. Reopen it first.")
        if others:
            raise BotError(f"{usage(ask)} A comment takes one command.")
        self._require_approved_head(pull, ask)
        return pull

    def _require_approved_head(self, pull: Pull, ask: Ask) -> None:
        """A comment approves the code that its writer could see, and no later push."""
        again = "Review it, and ask again with --commit and its full SHA."
        if ask.commit is not None:
            if ask.commit.lower() != pull.head:
                raise BotError(f"The pull request's head is {pull.head}, not that commit. {again}")
        elif pull.is_fork:
            raise BotError(
                f"This pull request comes from a fork, and its head is {pull.head}. {again}"
            )
        elif pull.last_push and pull.last_push > self.command.written:
            pushed = self.repository.pushed_at(pull.branch, pull.head)
            if pushed is None or pushed >= self.command.written:
                raise BotError(f"{pull.head} may have been pushed after this comment. {again}")

    def _plan(self, pull: Pull, folder: Path) -> Plan:
        (ask,) = self.command.asks
        compare = self._comparison(pull, ask)
        # A fork chooses its branch's name, and may call it main.
        branch = f"pull/{self.command.pull_number}" if pull.is_fork else pull.branch
        with project_at(pull.head, self.project) as head:
            tests = resolve(ask, head)
            runs = [plan_run(head.catalog.one(recipe), head) for recipe in tests]

            def work(kept: Project) -> Plan:
                write_snapshot(kept, runs, folder)
                return make_plan(
                    kept,
                    runs,
                    tests,
                    title=ask.target if ask.verb == RERUN else f"{ask.verb} {ask.target}".strip(),
                    trigger="pr",
                    checkout=Checkout(pull.head, branch),
                    compare_only=compare,
                    verify_only=ask.verb == VERIFY,
                )

            plan = with_store(self.project, work)
            if not plan.jobs:
                raise BotError(" ".join({e.left_out.reason for e in plan.entries if e.left_out}))
            plan.warnings = [*map(code, plan.warnings), *self._edits(pull, tests, head)]
        return plan

    def _comparison(self, pull: Pull, ask: Ask) -> CompareWith | None:
        if ask.expect is not None and (ask.verb != COMPARE or ask.expect not in _EXPECTATIONS):
            raise BotError(f"--expect goes with {COMPARE}, and takes same or no-worse.")
        if ask.verb != COMPARE:
            if ask.allow_untested:
                raise BotError(f"--allow-untested goes with {COMPARE}.")
            return None
        base = self.repository.merge_base(pull.base, pull.head)
        asked = {"expect": ask.expect, "allow_untested": ask.allow_untested}
        return CompareWith.model_validate({"base": base, **asked})

    def _edits(self, pull: Pull, tests: dict[str, list[SuiteTest]], head: Project) -> list[str]:
        try:
            commit = self.repository.merge_base(pull.base, pull.head)
            with project_at(commit, self.project) as base:
                return edits_of(tests, base, head)
        except ConvergeError:
            # A pull request that mends a broken recipe must still be testable.
            return [
                "This pull request could not be compared with its base, so it may edit the test's "
                "checks or baseline."
            ]

    def _head_now(self) -> str | None:
        with contextlib.suppress(ApiError):
            return self.repository.pull(self.command.pull_number).head
        return None

    def _say(self, me: int, text: str) -> str:
        return self.repository.say(self.command.pull_number, me, text, self._marker)

    @property
    def _marker(self) -> str:
        return f"<!-- converge reply to {self.command.comment_id} -->"


def _red_comparisons(plan: Plan, store: Store) -> list[str]:
    """A rerun that passes does not answer a comparison that did not."""
    return [
        f"The last {COMPARE} of {name(entry.recipe)} did not pass, and still stands."
        for entry in plan.entries
        if entry.trains and state_of(store.runs(entry.recipe, branch=plan.branch)).red_comparisons
    ]


def _variable(name: str) -> str:
    if value := os.environ.get(name):
        return value
    raise BotError(f"{name} is not set. Run this from the workflow that `converge init` writes.")
