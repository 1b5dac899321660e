"""Where the harness was called: its recipes, its settings, and where runs are kept."""

import os
from functools import cached_property
from pathlib import Path

from harness.recipe.catalog import Catalog
from harness.site import Site, read_site


class Project:
    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or Path.cwd()).resolve()
        self.home = (self.root / (os.environ.get("CONVERGE_HOME") or ".converge")).resolve()
        self.catalog = Catalog(self.root)

    @cached_property
    def site(self) -> Site:
        return read_site(self.root)
