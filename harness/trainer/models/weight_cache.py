"""Caches warm-started toy weights between runs, keyed by all that could change them."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import torch
import transformers

FOLDER_VARIABLE = "CONVERGE_CACHE_DIR"
MAX_ENTRIES = 40  # about 500 kB each
# A warm start runs no trainer code but this folder's, so a patch elsewhere need not repeat it.
SOURCE_FOLDER = Path(__file__).parent


def entry_for(inputs: Iterable[bytes]) -> Path | None:
    """Where the weights belong that these inputs give under this code. None with no cache."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return None
    source = sorted(SOURCE_FOLDER.rglob("*.py"))
    arithmetic = (
        torch.__version__,
        transformers.__version__,
        torch.backends.cpu.get_cpu_capability(),
        torch.get_num_threads(),
    )
    digest = hashlib.sha256(repr(arithmetic).encode())
    for piece in (*(path.read_bytes() for path in source), *inputs):
        digest.update(hashlib.sha256(piece).digest())
    return Path(folder, "warm-starts", f"{digest.hexdigest()[:32]}.pt")


def restore(model: torch.nn.Module, entry: Path) -> bool:
    try:
        weights = torch.load(entry, weights_only=True)
    except Exception:  # It is absent or damaged, and torch raises many kinds of error for that.
        return False
    model.load_state_dict(weights)
    with suppress(OSError):
        os.utime(entry)  # those that were used least recently are dropped first
    return True


def save(model: torch.nn.Module, entry: Path) -> None:
    """A cache that cannot be written costs only time."""
    partial = entry.with_suffix(f".{os.getpid()}.partial")
    with suppress(OSError, RuntimeError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), partial)
        partial.replace(entry)
        for old in sorted(entry.parent.iterdir(), key=os.path.getmtime)[:-MAX_ENTRIES]:
            old.unlink()
