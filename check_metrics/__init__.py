"""Histories in, verdict out."""

from check_metrics.errors import CheckError, ConvergeError, SourceError
from check_metrics.history import History

__all__ = ["CheckError", "ConvergeError", "History", "SourceError"]
