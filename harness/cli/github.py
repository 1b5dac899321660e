"""`converge github start` and `reply`, which the bot's workflow calls."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from check_metrics.verdict import EXIT_CODES
from harness.cli.nightly import PlanFolder, Results, Wandb

if TYPE_CHECKING:
    from harness.ci.github.bot import Bot


def start(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the plan to.")],
) -> None:
    """Authorise a /rerun-test or /compare comment and plan its jobs, or say why not."""
    print(_bot().start(out))


def reply(folder: PlanFolder, results: Results, wandb: Wandb = None) -> None:
    """Judge the results with the commit's earlier attempts, store them, and reply."""
    status, url = _bot().finish(folder, results, wandb)
    print(f"{status}: {url}")
    raise typer.Exit(EXIT_CODES[status])


def _bot() -> "Bot":
    from harness.errors import ConfigError

    if find_spec("githubkit") is None:
        raise ConfigError("The bot needs the `github` extra of convergence-harness. Install it.")
    from harness.ci.github.bot import Bot

    if bot := Bot.from_environment():
        return bot
    print("This event is not a /rerun-test or /compare command.")
    raise typer.Exit
