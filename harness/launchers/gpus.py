"""The GPUs of this machine."""

import os
import subprocess
from itertools import takewhile


def visible_gpus() -> list[str]:
    """Their ids, as CUDA_VISIBLE_DEVICES takes them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        # CUDA stops reading at the first invalid id, such as -1.
        ids = (part.strip() for part in listed.split(","))
        return list(takewhile(lambda id_: id_.isdecimal() or id_.startswith(("GPU-", "MIG-")), ids))
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.stdout.split()
