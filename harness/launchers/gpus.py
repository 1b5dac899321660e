"""The GPUs of this machine."""

import os
import subprocess
from functools import cache
from itertools import takewhile


def visible_gpus() -> list[str]:
    """Their ids, as CUDA_VISIBLE_DEVICES takes them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return list(_uuids_by_index())
    # CUDA stops reading at the first invalid id, such as -1.
    ids = (part.strip() for part in listed.split(","))
    valid = takewhile(lambda id_: id_.isdecimal() or id_.startswith(("GPU-", "MIG-")), ids)
    return list(dict.fromkeys(valid))


def identity_of(gpu: str) -> str:
    """The same for two processes of which one names the GPU by index, and one by UUID."""
    return _uuids_by_index().get(gpu, gpu)


@cache
def _uuids_by_index() -> dict[str, str]:
    query = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return {}
    rows = (line.replace(",", " ").split() for line in answer.stdout.splitlines())
    return {row[0]: row[-1] for row in rows if row}
