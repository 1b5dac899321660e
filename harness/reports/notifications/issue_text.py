"""What the GitHub issue for one cause says."""

import re
from collections.abc import Iterable, Sequence

from check_metrics.table import plain
from harness.recipe.site.notify import GITHUB_HANDLE, NotifySettings
from harness.reports.markdown.text import code, name, within
from harness.reports.notifications.news import Alert
from harness.secrets import mask

MAX_TITLE = 200  # GitHub takes 256 characters
MAX_BODY = 60_000  # and 65,536 here


def title(cause: str) -> str:
    text = plain(" ".join(mask(cause).split())).plain
    return "Nightly: " + re.sub("[@#]", "\\g<0>\N{ZERO WIDTH SPACE}", text)[:MAX_TITLE]


def body(alerts: Sequence[Alert], settings: NotifySettings) -> str:
    """The owners come first, so that they are never what is cut."""
    owners = dict.fromkeys(_owner(owner, settings) for alert in alerts for owner in alert.owners)
    blocks = [
        f"Cause: {code(alerts[0].cause)}",
        *([f"Owners: {', '.join(owners)}"] if owners else []),
        *([f"[The report]({settings.page})"] if settings.page else []),
        *map(_entry, alerts),
        "This issue closes by itself once its recipes pass again.",
    ]
    return within(MAX_BODY, blocks, "More recipes are red for this cause than fit here.")


def teams(alert: Alert, settings: NotifySettings) -> list[str]:
    """The owners that are mentioned as `@org/team`, without the @."""
    mentions = (_owner(owner, settings) for owner in alert.owners)
    return list(dict.fromkeys(one[1:] for one in mentions if one.startswith("@") and "/" in one))


def reminder(team: str, recipes: Iterable[str]) -> str:
    blocks = [f"@{team}, these recipes of yours are red:", *(f"- {name(one)}" for one in recipes)]
    return within(MAX_BODY, blocks, "And more.")


def closing(recipes: Iterable[str]) -> str:
    blocks = ["These recipes have passed again:", *(f"- {name(one)}" for one in recipes)]
    return within(MAX_BODY, blocks, "And more.")


def _entry(alert: Alert) -> str:
    finding = alert.finding
    line = f"- **{name(finding.name)}**: {finding.record.status} since {finding.red_since}"
    return "\n".join([line, *(f"  - {label}: {code(text)}" for label, text in alert.facts)])


def _owner(owner: str, settings: NotifySettings) -> str:
    """A bare name is not mentioned, since a stranger may have it on GitHub."""
    if (contact := settings.owners.get(owner)) and contact.github:
        return "@" + contact.github.removeprefix("@")
    return owner if re.fullmatch(f"@{GITHUB_HANDLE}", owner) else name(owner)
