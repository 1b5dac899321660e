"""Blocks of a NeMo-RL config, such as the cluster that it asks for and its seed."""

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
        self._documents: dict[str, dict[str, Any]] = {}
        self._blocks: dict[tuple[str, str], dict[str, Any]] = {}

    def block(self, config: str, name: str, depth: int = 0) -> dict[str, Any]:
        """One block's own keys, after inheritance through `defaults`."""
        if depth > MAX_PARENTS:
            raise CannotImport(f"{config} inherits through over {MAX_PARENTS} files, or a cycle.")
        if config not in self._documents:
            self._documents[config] = self._document(config)
        if (config, name) not in self._blocks:
            document = self._documents[config]
            parents, own = document.get("defaults") or [], document.get(name)
            block: dict[str, Any] = {}
            for parent in parents if isinstance(parents, list) else [parents]:
                path = posixpath.normpath(posixpath.join(posixpath.dirname(config), str(parent)))
                block |= self.block(path, name, depth + 1)
            self._blocks[config, name] = block | (own if isinstance(own, dict) else {})
        return self._blocks[config, name]

    def _document(self, config: str) -> dict[str, Any]:
        try:
            document = yaml_files.parse(read_inside(self._checkout, config))
        except BadValue as fault:
            raise CannotImport(f"{config}: {fault}") from None
        return document if isinstance(document, dict) else {}
