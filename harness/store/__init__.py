"""Every attempt, kept in SQLite or PostgreSQL."""

import os
from typing import TYPE_CHECKING

from harness.store.connection import StoreError
from harness.store.runs import Store, StoredRun

if TYPE_CHECKING:
    from harness.project import Project

__all__ = ["Store", "StoreError", "StoredRun", "open_store"]

STORE_FILE = "store.sqlite"


def open_store(project: "Project") -> Store:
    """The project's store. Nothing is connected until it is used."""
    location = os.environ.get("CONVERGE_STORE") or project.site.store
    if location and "://" in location:
        return Store(location)
    return Store(project.root / location if location else project.home / STORE_FILE)
