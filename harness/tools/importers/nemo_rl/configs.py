"""The cluster that a NeMo-RL config asks for, which may be less than its script reserves."""

import posixpath
from pathlib import Path
from typing import Any

from harness import yaml_files
from harness.errors import BadValue
from harness.tools.importers.bash_syntax import read_inside
from harness.tools.importers.outcome import CannotImport

MAX_PARENTS = 20


class Configs:
    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        self._clusters: dict[str, dict[str, Any]] = {}

    def cluster(self, config: str, depth: int = 0) -> dict[str, Any]:
        """The `cluster` block, after inheritance through `defaults`."""
        if depth > MAX_PARENTS:
            raise CannotImport(f"{config} inherits through over {MAX_PARENTS} files, or a cycle.")
        if config not in self._clusters:
            document = self._document(config)
            parents, own = document.get("defaults") or [], document.get("cluster")
            cluster: dict[str, Any] = {}
            for parent in parents if isinstance(parents, list) else [parents]:
                path = posixpath.normpath(posixpath.join(posixpath.dirname(config), str(parent)))
                cluster |= self.cluster(path, depth + 1)
            self._clusters[config] = cluster | (own if isinstance(own, dict) else {})
        return self._clusters[config]

    def _document(self, config: str) -> dict[str, Any]:
        try:
            document = yaml_files.parse(read_inside(self._checkout, config))
        except BadValue as fault:
            raise CannotImport(f"{config}: {fault}") from None
        return document if isinstance(document, dict) else {}
