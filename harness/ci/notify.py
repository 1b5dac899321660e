"""Delivers the night's alerts, and keeps track of what has arrived. No verdict depends on it."""

import hashlib
import os
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from importlib.util import find_spec
from itertools import groupby
from typing import TYPE_CHECKING

from check_metrics import ConvergeError
from check_metrics.english import counted
from harness.ci.nightly.store_branch import with_store
from harness.recipe.project import Project
from harness.reports.notifications import issue_text, slack
from harness.reports.notifications.news import Alert, alerts_of, ended
from harness.reports.notifications.slack import DeliveryError
from harness.reports.recipe_notes import notes_of
from harness.reports.triage import triage
from harness.runs.store import Notice, open_store

if TYPE_CHECKING:
    from harness.ci.github.api import Issue, Repository

GITHUB = "GitHub issues"  # A webhook's channel is the name of its variable, which has no space.
# A workflow cannot know the names of owners' variables, so this one holds lines of NAME=URL.
WEBHOOKS_VARIABLE = "CONVERGE_WEBHOOKS"
# It ends an issue's body, and names its cause and the alerts that it was opened for.
_MARKER = re.compile(r"<!-- converge cause (\w+) alerts (\w+) -->\s*\Z")
_LEASE = "notify"
# A call that was killed holds up the others for this long. One that waits gives up much sooner.
LEASE_LENGTH, WAIT_SECONDS = timedelta(minutes=10), 120


@dataclass
class Deliveries:
    done: list[str] = field(default_factory=list)  # in a dry run, what would be done
    failures: list[str] = field(default_factory=list)
    unheard: int = 0  # red recipes for which no channel is set up


def notify(project: Project, base: str | None = None, dry_run: bool = False) -> Deliveries:
    """Calls take turns, so that two at once do not both send the same news."""
    owners = {template.name: template.outline.owners for template in project.catalog.all()}
    # An issue stays open until the acceptance is on the branch that was red.
    notes = {name: one.merged for name, one in notes_of(project, base).items()}
    me = secrets.token_hex(16)

    def read(lasting: Project) -> tuple[list[Alert], list[Notice], list[Notice]]:
        store = open_store(lasting)
        night, notices = triage(store, base, notes), store.notices()
        return alerts_of(night, owners), notices, ended(night, notices)

    def finish(lasting: Project) -> None:
        store = open_store(lasting)
        store.update_notices(courier.sent, courier.settled)
        store.end_lease(_LEASE, me)

    alerts, notices, over = with_store(project, read)
    courier = _Courier(project, notices, over, dry_run)
    if dry_run or not (alerts or over):
        courier.deliver(alerts)
        return courier.deliveries
    deadline = time.monotonic() + WAIT_SECONDS
    while not with_store(project, lambda p: open_store(p).take_lease(_LEASE, me, LEASE_LENGTH)):
        if time.monotonic() > deadline:
            return Deliveries(failures=["Another call is still sending."])
        time.sleep(1)
    try:
        # Another call may have sent these meanwhile, so the store is read again.
        # Sending is kept out of `with_store`, which starts again if a push loses a race.
        alerts, notices, over = with_store(project, read)
        courier = _Courier(project, notices, over, dry_run=False)
        courier.deliver(alerts)
    finally:
        with_store(project, finish)
    return courier.deliveries


class _Courier:
    def __init__(
        self, project: Project, notices: list[Notice], over: list[Notice], dry_run: bool
    ) -> None:
        self._settings, self._dry_run = project.site.notify, dry_run
        self._notices, self._over = notices, over
        self.deliveries = Deliveries()
        self.sent: list[Notice] = []
        self.settled = [notice for notice in over if notice.issue is None]

    def deliver(self, alerts: list[Alert]) -> None:
        by_webhook = defaultdict(list)
        for alert in alerts:
            variables = self._webhooks_of(alert)
            self.deliveries.unheard += not (variables or self._settings.issues)
            for variable in variables:
                if not alert.is_known_to(variable, self._notices):
                    by_webhook[variable].append(alert)
        for variable, news in by_webhook.items():
            with self._trying(variable):
                self._post(variable, news)
        if self._settings.issues:
            with self._trying("GitHub"):
                news = [alert for alert in alerts if not alert.is_known_to(GITHUB, self._notices)]
                for _, group in groupby(news, key=lambda alert: alert.cause):
                    self._report(list(group))
                self._close_issues()
                self._reach_teams(alerts)

    def _webhooks_of(self, alert: Alert) -> list[str]:
        """The variables that hold their URLs. Only the default one may be left unset."""
        settings = self._settings
        in_use = "webhook_env" in settings.model_fields_set or _url_in(settings.webhook_env)
        usual = settings.webhook_env if in_use else None
        contacts = [settings.owners.get(owner) for owner in alert.owners] or [None]
        chosen = [(contact and contact.webhook_env) or usual for contact in contacts]
        # While an owner's own variable is unset, the site's webhook hears as well.
        chosen += [usual for variable in chosen if variable and not _url_in(variable)]
        return list(dict.fromkeys(filter(None, chosen)))

    def _post(self, variable: str, alerts: list[Alert]) -> None:
        for text, told in slack.messages(alerts, self._settings):
            if self._dry_run:
                self.deliveries.done.append(f"Would post to {variable}:\n{text}")
                continue
            if not (url := _url_in(variable)):
                raise DeliveryError(
                    "It is not set. Set it to the webhook's URL. On GitHub, add the line "
                    f"{variable}=URL to the secret {WEBHOOKS_VARIABLE}."
                )
            slack.post(url, text)
            self.sent += [alert.notice(variable) for alert in told]
            self.deliveries.done.append(f"Told {variable} of {counted(len(told), 'recipe')}.")

    def _report(self, alerts: list[Alert]) -> None:
        """Opens the issue for their cause, or adds them to the one that is open."""
        title, text = issue_text.title(alerts[0].cause), issue_text.body(alerts, self._settings)
        if self._dry_run:
            self.deliveries.done.append(f"Would report on GitHub: {title}\n{text}")
            return
        cause = _digest([alerts[0].cause])
        batch = _digest(alert.notice(GITHUB).first_red for alert in alerts)
        marker = f"<!-- converge cause {cause} alerts {batch} -->"
        found = ((issue, _MARKER.search(issue.body)) for issue in self._open_issues)
        issue = next((issue for issue, mark in found if mark and mark[1] == cause), None)
        if issue is None:
            issue = self._repository.open_issue(title, f"{text}\n\n{marker}", self._settings.label)
        elif marker not in issue.body:  # If it is, an earlier call opened it and got no answer.
            self._repository.say(issue.number, issue.author, text, marker)
        self.sent += [alert.notice(GITHUB, issue.number) for alert in alerts]
        self.deliveries.done.append(f"Reported {counted(len(alerts), 'recipe')} in {issue.url}")

    def _reach_teams(self, alerts: list[Alert]) -> None:
        """A team counts as told only once a token that can see it has mentioned it."""
        untold: dict[str, list[Alert]] = defaultdict(list)
        for alert in () if self._dry_run else alerts:
            for team in issue_text.teams(alert, self._settings):
                if not alert.is_known_to(f"GitHub @{team}", self._notices):
                    untold[team].append(alert)
        for team, news in untold.items():
            if not self._repository.can_mention(team):
                self.deliveries.failures.append(
                    f"GitHub: @{team} was not notified, because the token cannot see that team. "
                    "Name people as owners, or put a token that can write issues and read the "
                    "organization's members in the secret CONVERGE_ISSUES_TOKEN."
                )
                continue
            # What this call reported has mentioned the team already.
            for issue in self._open_issues:
                earlier = [notice for notice in self._notices if notice.issue == issue.number]
                recipes = [one.finding.name for one in news if one.is_known_to(GITHUB, earlier)]
                if recipes:
                    marker = f"<!-- converge team {_digest([team, *recipes])} -->"
                    text = issue_text.reminder(team, recipes)
                    self._repository.say(issue.number, issue.author, text, marker)
            self.sent += [alert.notice(f"GitHub @{team}") for alert in news]

    def _close_issues(self) -> None:
        """An issue's notices are kept until all have ended, so that the last word names them."""
        by_issue = defaultdict(list)
        for notice in (*self._notices, *self.sent):
            if notice.issue is not None:
                by_issue[notice.issue].append(notice)
        for number, notices in by_issue.items():
            if not set(notices) <= set(self._over):
                continue
            if self._dry_run:
                self.deliveries.done.append(f"Would close issue {number}.")
                continue
            # Someone may have closed it by hand.
            if issue := next((one for one in self._open_issues if one.number == number), None):
                text = issue_text.closing(sorted({notice.recipe for notice in notices}))
                marker = f"<!-- converge green {_digest(one.first_red for one in notices)} -->"
                self._repository.say(number, issue.author, text, marker)
                self._repository.close_issue(number)
                self.deliveries.done.append(f"Closed {issue.url}")
            self.settled += notices

    @cached_property
    def _open_issues(self) -> list["Issue"]:
        """Strangers can open an issue with our marker, but cannot label it."""
        return self._repository.open_issues(self._settings.label)

    @cached_property
    def _repository(self) -> "Repository":
        if find_spec("githubkit") is None:
            raise DeliveryError("Issues take convergence-harness[github]. Install it.")
        from harness.ci.github.api import Repository

        names = ("GITHUB_REPOSITORY", "GITHUB_TOKEN", "GITHUB_API_URL")
        if unset := [name for name in names if not os.environ.get(name)]:
            raise DeliveryError(f"Set {' and '.join(unset)}, as GitHub Actions does.")
        return Repository(*(os.environ[name] for name in names))

    @contextmanager
    def _trying(self, channel: str) -> Iterator[None]:
        try:
            yield
        except ConvergeError as error:
            self.deliveries.failures.append(f"{channel}: {error}")


def _url_in(variable: str) -> str:
    lines = (line.partition("=") for line in os.environ.get(WEBHOOKS_VARIABLE, "").splitlines())
    listed = {name.strip(): url for name, _, url in lines}
    return (os.environ.get(variable) or listed.get(variable, "")).strip()


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(texts)).encode(errors="replace")).hexdigest()[:16]
