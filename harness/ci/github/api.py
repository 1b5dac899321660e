"""The calls that the bot makes to GitHub, and when each may be made again."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

import httpx
from githubkit import GitHub
from githubkit.exception import GitHubException, RateLimitExceeded, RequestError, RequestFailed
from githubkit.typing import RetryOption

from harness.ci.github.event import BotError

MAX_RETRIES = 4
MAX_WAIT = timedelta(minutes=5)
PER_PAGE = 100
_TIMEOUT_SECONDS = 30


class ApiError(BotError):
    """GitHub refused a call, or did not answer it."""


@dataclass(frozen=True)
class Pull:
    is_open: bool
    is_fork: bool
    head: str
    branch: str
    base: str
    last_push: datetime | None  # to any branch of the head's repository


@dataclass(frozen=True)
class JobEnd:
    name: str
    conclusion: str | None
    seconds: float  # on a runner


@dataclass(frozen=True)
class Issue:
    number: int
    url: str
    author: int  # a user's id
    body: str


class Repository:
    def __init__(self, full_name: str, token: str, api_url: str) -> None:
        owner, _, name = full_name.partition("/")
        self._at = (owner, name)
        self._github = GitHub(
            token,
            base_url=api_url,
            timeout=_TIMEOUT_SECONDS,
            http_cache=False,
            auto_retry=self._retry,
        )
        self._rest = self._github.rest
        self._unsure_calls = 0  # those that failed, and may have taken effect all the same

    def react(self, comment_id: int, content: Literal["eyes", "rocket"]) -> tuple[int, bool]:
        """Returns the bot's own user id, and whether the reaction may be new."""
        unsure_before = self._unsure_calls
        with _asking("react to the comment"):
            answer = self._rest.reactions.create_for_issue_comment(
                *self._at, comment_id, content=content
            )
        user = answer.json()["user"]
        if user is None:
            raise ApiError("GitHub did not say whose token this is.")
        return user["id"], answer.status_code == 201 or self._unsure_calls > unsure_before

    def has_rocket(self, comment_id: int, user_id: int) -> bool:
        with _asking("list the comment's reactions"):
            listing = self._rest.reactions.list_for_issue_comment
            found = self._pages(listing, None, comment_id, content="rocket")
            return any(_is_by(reaction, user_id) for reaction in found)

    def may_write(self, login: str) -> bool:
        with _asking("look up the commenter's permission"):
            try:
                answer = self._rest.repos.get_collaborator_permission_level(*self._at, login)
            except RequestFailed as error:
                if error.response.status_code == 404:
                    return False
                raise
        return answer.json()["permission"] in ("admin", "write")

    def pull(self, number: int) -> Pull:
        with _asking("read the pull request"):
            found = self._rest.pulls.get(*self._at, number).json()
        head, base = found["head"], found["base"]
        # A fork that has been deleted leaves no repository.
        is_fork = head["repo"] is None or head["repo"]["id"] != base["repo"]["id"]
        pushed = head["repo"].get("pushed_at") if head["repo"] else None
        commits = head["sha"], head["ref"], base["sha"]
        when = datetime.fromisoformat(pushed) if pushed else None
        return Pull(found["state"] == "open", is_fork, *commits, when)

    def pushed_at(self, branch: str, commit: str) -> datetime | None:
        """When the branch was moved to this commit. None if that is not its last listed move."""
        with _asking("list the branch's pushes"):
            listing = self._rest.repos.list_activities
            moves = listing(*self._at, ref=f"refs/heads/{branch}", per_page=1).json()
        if moves and moves[0]["after"] == commit:
            return datetime.fromisoformat(moves[0]["timestamp"])
        return None

    def merge_base(self, base: str, head: str) -> str:
        with _asking("compare the pull request with its base"):
            answer = self._rest.repos.compare_commits(*self._at, f"{base}...{head}", per_page=1)
        return str(answer.json()["merge_base_commit"]["sha"])

    def can_mention(self, team: str) -> bool:
        """A mention of `org/team` notifies nobody unless the token can see that team."""
        with _asking("look up the team"):
            try:
                self._rest.teams.get_by_name(*team.partition("/")[::2])
            except RequestFailed as error:
                if error.response.status_code in (403, 404) and type(error) is RequestFailed:
                    return False
                raise
        return True

    def job_ends(self, run_id: int) -> list[JobEnd]:
        with _asking("list the workflow's jobs"):
            jobs = list(self._pages(self._rest.actions.list_jobs_for_workflow_run, "jobs", run_id))
        return [JobEnd(job["name"], job["conclusion"], _seconds_on_runner(job)) for job in jobs]

    def find_comment(self, number: int, user_id: int, marker: str) -> dict[str, Any] | None:
        """This user's comment that ends in `marker`."""
        with _asking("list the pull request's comments"):
            comments = self._pages(self._rest.issues.list_comments, None, number)
            own = (comment for comment in comments if _is_by(comment, user_id))
            return next((one for one in own if one.get("body", "").endswith(marker)), None)

    def say(self, number: int, user_id: int, text: str, marker: str) -> str:
        """Posts the comment, or rewrites the bot's own that ends in `marker`. Returns its URL."""
        issues, body, tries = self._rest.issues, f"{text}\n\n{marker}", 0
        with _asking("post the reply"):
            while True:
                if comment := self.find_comment(number, user_id, marker):
                    if comment["body"] != body:
                        issues.update_comment(*self._at, comment["id"], body=body)
                    return str(comment["html_url"])
                try:
                    answer = issues.create_comment(*self._at, number, body=body)
                    return str(answer.json()["html_url"])
                except RequestError as error:
                    if not _is_passing(error) or tries == MAX_RETRIES:
                        raise
                # It may have been posted, so look for it before posting again.
                time.sleep(2**tries)
                tries += 1

    def open_issues(self, label: str) -> list[Issue]:
        with _asking("list the open issues"):
            found = self._pages(self._rest.issues.list_for_repo, None, state="open", labels=label)
            return [_issue(one) for one in found if "pull_request" not in one]

    def open_issue(self, title: str, body: str, label: str) -> Issue:
        """It is never tried again here. After an error, look among the open issues first."""
        with _asking("open an issue"):
            answer = self._rest.issues.create(*self._at, title=title, body=body, labels=[label])
        return _issue(dict(answer.json()))

    def close_issue(self, number: int) -> None:
        with _asking("close the issue"):
            self._rest.issues.update(*self._at, number, state="closed", state_reason="completed")

    def _retry(self, error: GitHubException, tries: int) -> RetryOption:
        if tries >= MAX_RETRIES:
            return RetryOption(False)
        if isinstance(error, RateLimitExceeded):
            # githubkit takes a wait of zero for a minute.
            wait = error.retry_after + timedelta(seconds=1)
            return RetryOption(wait <= MAX_WAIT, wait)
        if not _is_passing(error) or _may_post(error):
            return RetryOption(False)
        self._unsure_calls += 1
        return RetryOption(True, timedelta(seconds=2**tries))

    def _pages(self, listing: Any, key: str | None, *path: int, **query: str) -> Iterator[Any]:
        def items(page: Any) -> list[Any]:
            return list(page.json()[key] if key else page.json())

        where: list[Any] = [*self._at, *path]
        return iter(self._rest.paginate(listing, items, *where, per_page=PER_PAGE, **query))


@contextmanager
def _asking(what: str) -> Iterator[None]:
    try:
        yield
    except RateLimitExceeded as error:
        minutes = round(error.retry_after.total_seconds() / 60)
        raise ApiError(
            f"GitHub's rate limit kept the bot from trying to {what}. Try in {minutes} minutes."
        ) from None
    except RequestFailed as error:
        status = error.response.status_code
        fix = "Try again later." if status >= 500 else "Check the job's token and permissions."
        raise ApiError(f"GitHub answered {status} when asked to {what}. {fix}") from None
    except (GitHubException, httpx.HTTPError):
        raise ApiError(f"GitHub did not answer when asked to {what}. Try again later.") from None


def _is_passing(error: GitHubException) -> bool:
    if isinstance(error, RequestFailed):
        return error.response.status_code >= 500
    return isinstance(error, RequestError)


def _may_post(error: GitHubException) -> bool:
    """A comment or an issue does harm if it is posted twice."""
    cause = getattr(error, "exc", None)
    if not isinstance(cause, httpx.HTTPError):
        return True
    request = cause.request
    return request.method == "POST" and request.url.path.endswith(("/comments", "/issues"))


def _issue(found: dict[str, Any]) -> Issue:
    author = found["user"]["id"] if found["user"] else 0
    return Issue(found["number"], found["html_url"], author, found.get("body") or "")


def _is_by(item: dict[str, Any], user_id: int) -> bool:
    return bool(item["user"]) and item["user"]["id"] == user_id


def _seconds_on_runner(job: dict[str, Any]) -> float:
    if not (job["runner_name"] and job["completed_at"]):
        return 0.0
    start, end = (datetime.fromisoformat(job[key]) for key in ("started_at", "completed_at"))
    return (end - start).total_seconds()
