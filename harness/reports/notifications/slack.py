"""Messages for an incoming webhook of Slack, or of a service that takes the same JSON."""

import json
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from http.client import HTTPException
from itertools import groupby

from check_metrics import ConvergeError
from check_metrics.english import counted
from check_metrics.table import plain
from harness.recipe.site.notify import NotifySettings
from harness.reports.notifications.news import Alert
from harness.secrets import mask

# Slack cuts a message at 40,000 characters, and Mattermost at 16,383.
MAX_MESSAGE = 12_000
MAX_TEXT = 400
# Beyond this many recipes with one cause, the others get a line each and no details.
MAX_DETAILED = 3
TIMEOUT_SECONDS = 20


class DeliveryError(ConvergeError):
    """A notification did not arrive."""


def messages(
    alerts: Sequence[Alert], settings: NotifySettings
) -> Iterator[tuple[str, list[Alert]]]:
    """As few as will hold the alerts, each with those that it tells of."""
    lines: list[str] = []
    told: list[Alert] = []
    for cause, group in groupby(alerts, key=lambda alert: alert.cause):
        for position, alert in enumerate(group):
            entry = _entry(alert, settings, detailed=position < MAX_DETAILED)
            if told and sum(map(len, [*lines, entry])) > MAX_MESSAGE:
                yield _message(lines, len(told), settings), told
                lines, told = [], []
            if not (position and told):
                lines.append(f"\nCause: {_code(cause)}")
            lines.append(entry)
            told.append(alert)
    if told:
        yield _message(lines, len(told), settings), told


def post(url: str, text: str) -> None:
    """No error repeats the URL, which is the webhook's password."""
    body = json.dumps({"text": text, "unfurl_links": False, "unfurl_media": False}).encode()
    if not url.startswith(("https://", "http://")):
        raise DeliveryError("It does not hold a URL that starts with https://.")
    try:
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        request.add_header("User-Agent", "converge")
        urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS).close()
    except urllib.error.HTTPError as error:
        raise DeliveryError(f"The webhook answered {error.code}.") from None
    except (OSError, HTTPException, ValueError):
        raise DeliveryError("The webhook did not answer.") from None


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would drop the message, and a login page would then answer 200."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _message(lines: list[str], count: int, settings: NotifySettings) -> str:
    link = [f"\n<{settings.page.replace('&', '&amp;')}|The report>"] if settings.page else []
    return "\n".join([f"*{counted(count, 'recipe')} turned red*", *lines, *link])


def _entry(alert: Alert, settings: NotifySettings, detailed: bool) -> str:
    finding = alert.finding
    owners = " ".join(_owner(owner, settings) for owner in alert.owners)
    line = f"• {_code(finding.name)}: {finding.record.status} since {finding.red_since} {owners}"
    facts = [f"      {label}: {_code(text)}" for label, text in alert.facts] if detailed else []
    return "\n".join([line.rstrip(), *facts])


def _owner(name: str, settings: NotifySettings) -> str:
    """Only an id from the site's settings becomes a mention."""
    contact = settings.owners.get(name)
    if contact is None or contact.slack is None:
        return _code(name)
    return f"<!subteam^{contact.slack}>" if contact.slack[0] == "S" else f"<@{contact.slack}>"


def _code(text: str) -> str:
    """Slack acts on <...> even in code. Its imitators act on a bare @channel."""
    text = plain(" ".join(mask(text).split())).plain
    text = text[:MAX_TEXT] + "…" * (len(text) > MAX_TEXT)
    safe = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "'", "@": "@\N{ZERO WIDTH SPACE}"}
    return f"`{text.translate(str.maketrans(safe))}`"
