"""Every attempt, kept in SQLite or PostgreSQL."""

from typing import TYPE_CHECKING

from harness.runs.store.connection import StoreError
from harness.runs.store.rows import Night, Notice, StoredRun
from harness.runs.store.runs import Store

if TYPE_CHECKING:
    from harness.recipe.project import Project

__all__ = ["Night", "Notice", "Store", "StoreError", "StoredRun", "open_store"]

STORE_FILE = "store.sqlite"


def open_store(project: "Project") -> Store:
    """The project's store. Nothing is connected until it is used."""
    location = project.store_override or project.site.store
    if location and "://" in location:
        return Store(location)
    return Store(project.root / location if location else project.home / STORE_FILE)
