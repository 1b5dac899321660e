"""Gives a job a copy-on-write view of folders, so that what it writes there never reaches them.

The view is an overlay in a mount namespace of the job's own. Linux lets any user make one, but
many containers and network file systems do not, so ask `can_overlay` first.
"""

import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _FOLLOWS_HOST = 0x1000, 0x4000, 0x80000


class Overlay(NamedTuple):
    folders: list[str]
    scratch: str  # where the job's writes to them go
    home: str  # of the runs, which stays as it is even inside one of the folders

    def writes_to(self, folder: str) -> Path:
        return Path(self.scratch, str(self.folders.index(folder)), "upper")


def enter(overlay: Overlay) -> None:
    """For this process and those that it starts. It must have one thread. Raises OSError."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)

    def mount(source: object, target: object, kind: str, flags: int, options: str = "") -> None:
        paths = map(os.fsencode, (str(source), str(target), kind))
        if libc.mount(*paths, ctypes.c_ulong(flags), os.fsencode(options)):
            raise OSError(ctypes.get_errno(), "no copy-on-write view can be mounted", str(target))

    user, group = os.getuid(), os.getgid()
    if libc.unshare(_NEW_MOUNTS):
        if libc.unshare(_NEW_USERS | _NEW_MOUNTS):
            raise OSError(ctypes.get_errno(), "no mount namespace can be made", overlay.scratch)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    mount("none", "/", "", _RECURSIVE | _FOLLOWS_HOST)
    for folder in overlay.folders:
        upper = overlay.writes_to(folder)
        work, view = upper.with_name(f"work-{os.urandom(4).hex()}"), upper.with_name("view")
        for made in (upper, work, view):
            made.mkdir(parents=True, exist_ok=True)
        # By descriptor, since a path may hold the commas and colons that separate the options.
        layers = [os.open(path, os.O_RDONLY) for path in (folder, upper, work)]
        # Without `volatile`, the end of the job would wait for the whole disk to be written out.
        options = "userxattr,volatile,lowerdir={0}{1},upperdir={0}{2},workdir={0}{3}"
        mount("overlay", view, "overlay", 0, options.format("/proc/self/fd/", *layers))
        if (home := Path(overlay.home)).is_relative_to(folder):
            mount(home, view / home.relative_to(folder), "", _BIND)
        mount(view, folder, "", _BIND | _RECURSIVE)


_answers: dict[str, bool] = {}


def can_overlay(overlay: Overlay) -> bool:
    """It is tried once for each set of folders."""
    if (key := json.dumps([overlay.folders, overlay.home])) not in _answers:
        _answers[key] = _try(overlay)
    return _answers[key]


def _try(overlay: Overlay) -> bool:
    import subprocess

    if sys.platform != "linux":
        return False
    # An overlay would hide what is mounted inside its folder.
    table = Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
    mounted = [line.split()[4].replace("\\040", " ") for line in table]
    if any(point.startswith(f"{folder}/") for folder in overlay.folders for point in mounted):
        return False
    command = [sys.executable, "-I", "-S", __file__, json.dumps(overlay)]
    return not subprocess.run(command, capture_output=True).returncode


def enter_as_told(text: str) -> None:
    """Takes an overlay or null, as JSON. If it fails, it ends as a job that did not start."""
    try:
        if fields := json.loads(text):
            enter(Overlay(*fields))
    except OSError as error:
        print(
            json.dumps({"ending": "not_started", "detail": f"{error.filename}: {error.strerror}"})
        )
        sys.exit(1)


if __name__ == "__main__":
    enter_as_told(sys.argv[1])
