"""Errors that end a run with one line and no traceback."""

from check_metrics.errors import ConvergeError


class ConfigError(ConvergeError):
    """The config, or something that it names, cannot be used. Nothing was trained."""


class TrainerError(ConvergeError):
    """The run cannot go on."""


def one_line(error: BaseException) -> str:
    """A library's error, flattened so that it fits inside one of ours."""
    return " ".join(str(error).split()) or type(error).__name__
