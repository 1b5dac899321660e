"""The released import path of the project that a launcher is called with."""

from harness.recipe.project import Project

__all__ = ["Project"]
