"""Shows a choice of installed packages as one folder of links, so that nothing is copied."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from harness.runs.packages import canonical_name

_LIBRARY = re.compile(r"/lib[^/]*\.so[.\d]*$")


def packages_in(sites: Sequence[Path]) -> dict[str, Path]:
    """The metadata folder of each package. Of two copies, the first is the one that is imported."""
    found = (info for site in reversed(sites) for info in site.glob("*.dist-info"))
    return {canonical_name(info.name.partition("-")[0]): info for info in found}


def link_packages(
    chosen: Collection[Path], sites: Sequence[Path], view: Path, without: str
) -> None:
    """Links the packages with these metadata folders, and the files in `sites` of no package."""
    left_out = [info for site in sites for info in site.glob("*.dist-info") if info not in chosen]
    files = [file for info in chosen for file in _files_of(info)]
    wanted = _with_folders(files)
    unwanted = _with_folders(file for info in left_out for file in _files_of(info))
    # A library finds its neighbours by `..`, as torch finds cuDNN, and that leaves a linked folder.
    opened = (wanted & unwanted) | _with_folders(filter(_LIBRARY.search, files))

    def link(folders: Iterable[Path], into: Path) -> None:
        into.mkdir(parents=True)
        by_name: dict[str, list[Path]] = {}
        for entry in (entry for folder in folders for entry in folder.iterdir()):
            is_loose = str(entry) not in unwanted and any(map(entry.is_relative_to, sites))
            if entry.name != without and (str(entry) in wanted or is_loose):
                by_name.setdefault(entry.name, []).append(entry)
        for name, entries in by_name.items():
            entries = [entry for entry in entries if str(entry) in wanted] or entries[:1]
            is_opened = len(entries) > 1 or str(entries[0]) in opened
            if is_opened and all(entry.is_dir() for entry in entries):
                link(entries, into / name)
            else:
                (into / name).symlink_to(entries[0])

    link(dict.fromkeys([*sites, *(info.parent for info in chosen)]), view)


def _files_of(metadata: Path) -> list[str]:
    names = [metadata.name]
    with suppress(FileNotFoundError):
        record = (metadata / "RECORD").read_text("utf-8", errors="replace")
        names += re.findall(r"^[^,\n]+", record, re.MULTILINE)
    return [f"{metadata.parent}/{name}" for name in names]


def _with_folders(files: Iterable[str]) -> set[str]:
    """As text, since making a path of each of an environment's files takes a second."""
    paths: set[str] = set()
    for path in files:
        while path and path not in paths:
            paths.add(path)
            path = path.rpartition("/")[0]
    return paths
