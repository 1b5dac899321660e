"""What goes wrong in a bisection."""

from check_metrics.errors import ConvergeError


class BisectError(ConvergeError):
    """The call cannot be answered as it was made."""


class NotPrepared(BisectError):
    """A commit could not be checked out or set up, so it is skipped."""
