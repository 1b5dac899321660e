"""The GPUs and the processor of this machine."""

from __future__ import annotations

import os
import platform
import re
import subprocess
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple


class Gpu(NamedTuple):
    uuid: str
    model: str


def visible_gpus() -> list[str]:
    """Their ids, as CUDA_VISIBLE_DEVICES takes them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return list(_gpus_by_index())
    # CUDA stops reading at the first invalid id, such as -1.
    ids = (part.strip() for part in listed.split(","))
    valid = takewhile(lambda id_: id_.isdecimal() or id_.startswith(("GPU-", "MIG-")), ids)
    return list(dict.fromkeys(valid))


def identity_of(gpu: str) -> str:
    """The same for two processes of which one names the GPU by index, and one by UUID."""
    found = _gpus_by_index().get(gpu)
    return found.uuid if found else gpu


def models_in_use(uses_gpus: bool) -> list[str]:
    """Those of the visible GPUs, else that of the CPU."""
    if uses_gpus and (gpus := _gpus_by_index().values()):
        ids = tuple(map(identity_of, visible_gpus()))
        # A MIG slice, or an index that a container has renumbered, matches none.
        chosen = [gpu for gpu in gpus if gpu.uuid.startswith(ids)] or gpus
        return sorted({gpu.model for gpu in chosen})
    try:
        named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        named = None
    return [" ".join(named[1].split()) if named else platform.machine()]


@cache
def _gpus_by_index() -> dict[str, Gpu]:
    query = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return {}
    rows = (line.replace(",", " ").split() for line in answer.stdout.splitlines())
    return {row[0]: Gpu((row[1:] or row)[0], " ".join(row[2:]) or "GPU") for row in rows if row}
