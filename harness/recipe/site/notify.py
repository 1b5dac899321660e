"""The `notify` block of the site's settings: how the owners of a red recipe are told."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from harness.recipe.model import Argument, Settings

# A user, or a team of an organisation.
GITHUB_HANDLE = r"[A-Za-z0-9][A-Za-z0-9_-]{0,38}(/[A-Za-z0-9_-]{1,100})?"


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
        # The value is not repeated: it may be the URL itself.
        raise ValueError(
            "A webhook's URL is a secret. Give the name of the variable that holds it, such as "
            "CONVERGE_WEBHOOK"
        )
    return name


def _slack_id(text: str) -> str:
    if not re.fullmatch(r"[UWS][A-Z0-9]{6,20}", text):
        raise ValueError("Give Slack's id of a member or a user group, such as U024BE7LH")
    return text


WebhookVariable = Annotated[Argument, AfterValidator(_variable)]


class Contact(Settings):
    slack: Annotated[Argument, AfterValidator(_slack_id)] | None = None
    """Slack's id of the member or user group to mention, such as `U024BE7LH`."""
    github: Annotated[Argument, Field(pattern=f"^@?{GITHUB_HANDLE}$")] | None = None
    """The GitHub user, or `org/team`, to mention in an issue."""
    webhook_env: WebhookVariable | None = None
    """The variable that holds this owner's own webhook URL, in place of the site's."""


class NotifySettings(Settings):
    webhook_env: WebhookVariable = "CONVERGE_WEBHOOK"
    """The variable that holds a Slack-compatible webhook's URL. While it is unset, none is used."""
    issues: bool = False
    """Open one GitHub issue for each cause of red, and close it when its recipes are green."""
    label: Annotated[Argument, Field(pattern=r"^[^,\n]{1,50}$")] = "convergence"
    """The label of those issues."""
    page: Annotated[Argument, Field(pattern=r"^https?://[\w.:/~%+=?&#-]+$")] | None = None
    """The URL of the published report, which messages link to."""
    owners: dict[Argument, Contact] = {}
    """How to reach each owner, by the name that recipes give under `owners`."""
