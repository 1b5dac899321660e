"""Where the harness was called: its recipes, its settings, and where runs are kept."""

import copy
import os
from functools import cached_property
from pathlib import Path

from harness.recipe.catalog import Catalog
from harness.recipe.site import Site, read_site


class Project:
    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or Path.cwd()).resolve()
        self.home = (self.root / (os.environ.get("CONVERGE_HOME") or ".converge")).resolve()
        self.catalog = Catalog(self.root)
        self.store_override = os.environ.get("CONVERGE_STORE") or None

    def with_store(self, path: Path) -> "Project":
        """The same project, with its runs stored in this file."""
        other = copy.copy(self)
        other.store_override = str(path.resolve())
        return other

    @cached_property
    def site(self) -> Site:
        return read_site(self.root)
