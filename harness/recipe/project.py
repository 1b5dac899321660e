"""Where the harness was called: its recipes, its settings, and where runs are kept."""

import copy
import os
from functools import cached_property
from pathlib import Path

from check_metrics.errors import did_you_mean
from harness.errors import ConfigError
from harness.recipe.catalog import Catalog
from harness.recipe.site import Site, SuiteSettings, read_site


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

    def suite_settings(self, suite: str) -> SuiteSettings:
        """Raises ConfigError if the suite has none, and some may be meant for it."""
        if suite not in self.site.suites and self.site.suites:
            self.require_known_suites()
        return self.site.suites.get(suite, SuiteSettings())

    def require_known_suites(self) -> None:
        """Refuses settings for an unknown suite, since their budget would limit nothing."""
        if not self.site.suites or self.catalog.errors:
            return
        unset = self.catalog.suites - self.site.suites.keys()
        for name in sorted(self.site.suites.keys() - self.catalog.suites) if unset else ():
            hint = did_you_mean(name, unset)
            # A file that CONVERGE_CONFIG names may serve other projects too.
            if hint or not os.environ.get("CONVERGE_CONFIG"):
                fix = hint or f" Remove it, or name one of {', '.join(sorted(unset))}."
                raise ConfigError(
                    f"The site's settings have suites.{name}, but no recipe is in that suite.{fix}"
                )
