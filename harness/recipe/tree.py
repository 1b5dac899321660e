"""What a recipe is told about the copy of a project that it is to train from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Environment:
    """A Python environment of a side's own."""

    python: Path
    parent: Path  # the interpreter that it stands in for
    programs: frozenset[str]  # the names in the folder of `python`

    @classmethod
    def at(cls, python: Path, parent: Path) -> "Environment":
        return cls(python, parent, frozenset(path.name for path in python.parent.iterdir()))

    @property
    def folder(self) -> Path:
        return self.python.parent.parent


@dataclass(frozen=True)
class TreeCopy:
    """A prepared copy of `source`. The paths are absolute, and the names are relative to it."""

    source: Path
    copy: Path
    home: Path  # of the runs
    key: str = ""  # the same only for the same commit, files and set-up
    commit: str | None = None  # None for the working tree
    checked_out: str | None = None  # the commit that the working tree is on
    is_edited: bool = False  # It is the working tree, and differs from that commit.
    part: str = ""  # the subfolder that was copied, if not all was
    files: Mapping[str, str] = field(default_factory=dict, repr=False)  # a digest of each
    only_in_checkout: tuple[str, ...] = ()
    # What each launch is given from the source, as far as that is safe.
    ignored: tuple[str, ...] = ()
    environments: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()  # those that the user vouches for
    shares_builds: bool = True
    shares_environments: bool = True
    read_by_setup: tuple[str, ...] = ()
    environment: Environment | None = None  # in place of the one that the recipe names
    container: str | None = None  # its commit's image, if that is not the site's
