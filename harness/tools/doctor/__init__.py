"""Finds what would stop a recipe from starting, before any GPU is spent on it."""

from harness.tools.doctor.diagnosis import Diagnosis, exit_status
from harness.tools.doctor.examination import examine

__all__ = ["Diagnosis", "examine", "exit_status"]
