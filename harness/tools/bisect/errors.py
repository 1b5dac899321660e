"""What goes wrong in a bisection."""

from check_metrics.errors import ConvergeError


class BisectError(ConvergeError):
    """The call cannot be answered as it was made."""
