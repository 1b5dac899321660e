"""Histories in, verdict out. The names in `__all__` are the public interface."""

from check_metrics.errors import CheckError, ConvergeError, SourceError
from check_metrics.history import History
from check_metrics.judge import check
from check_metrics.readers import load
from check_metrics.verdict import CheckResult, Verdict

__all__ = [
    "CheckError",
    "CheckResult",
    "ConvergeError",
    "History",
    "SourceError",
    "Verdict",
    "check",
    "load",
]
