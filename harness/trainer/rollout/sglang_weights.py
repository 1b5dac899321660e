"""How new weights reach an SGLang server: in its own dtype, and under the hub's names."""

import base64
import io
import logging
import shutil
from collections import defaultdict
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion

from harness.trainer.errors import TrainerError, one_line
from harness.trainer.records import Weights
from harness.trainer.rollout.sglang_client import SglangClient

SHARED_MEMORY = Path("/dev/shm")
# Each rank copies a whole request to its GPU, where the KV cache has left little room.
BUCKET_BYTES = 512 * 2**20

logger = logging.getLogger(__name__)


def as_published(skeleton: PreTrainedModel, weights: Weights) -> dict[str, Tensor]:
    """The tensors that a checkpoint on the hub would hold, which is what SGLang's loaders read."""
    untied = {k: v for k, v in weights.items() if k not in skeleton.all_tied_weights_keys}
    return dict(revert_weight_conversion(skeleton, untied))


class ThroughFolder:
    """For a server that may be on another host. It must be able to read the folder."""

    def __init__(self, client: SglangClient, dtype: torch.dtype, folder: Path) -> None:
        self._client, self._dtype, self._folder = client, dtype, folder

    def send(self, tensors: Weights, version: int) -> None:
        cast = {name: tensor.to(self._dtype).contiguous() for name, tensor in tensors.items()}
        try:
            save_file(cast, self._folder / "model.safetensors", {"format": "pt"})
        except Exception as error:  # safetensors has an error class of its own, with no parent
            raise TrainerError(
                f"cannot write the weights to {self._folder} ({one_line(error)}). Is the disk full?"
            ) from None
        self._client.update_weights(self._folder, version)


class ThroughSharedMemory:
    """Weights are copied into one block that the server maps, so requests carry only handles."""

    def __init__(self, client: SglangClient, dtype: torch.dtype, ranks: int) -> None:
        self._client, self._dtype, self._ranks = client, dtype, ranks
        self._shared: dict[str, Tensor] = {}

    def send(self, tensors: Weights, version: int) -> None:
        self._shared = self._shared or self._allocate(tensors)
        for name, tensor in tensors.items():
            self._shared[name].copy_(tensor)
        # Each pickle counts as one reader of the block, so the server's ranks cannot share one.
        handles = [[_pickled(one) for _ in range(self._ranks)] for one in _buckets(self._shared)]
        self._client.update_tensors(handles, version)

    def _allocate(self, tensors: Weights) -> dict[str, Tensor]:
        # The default strategy passes descriptors, which works only within a family of processes.
        torch.multiprocessing.set_sharing_strategy("file_system")
        sizes = [tensor.numel() for tensor in tensors.values()]
        block = torch.empty(sum(sizes), dtype=self._dtype).share_memory_()
        pieces = zip(tensors.items(), block.split(sizes), strict=True)
        return {name: piece.view(tensor.shape) for (name, tensor), piece in pieces}


def _buckets(tensors: Weights) -> list[list[tuple[str, Tensor]]]:
    """A block's projections stay together, since some loaders fuse only those of one request."""
    blocks: dict[str, list[tuple[str, Tensor]]] = defaultdict(list)
    for name, tensor in tensors.items():
        is_projection = "proj" in name
        blocks[name.rsplit(".", 2)[0] if is_projection else name].append((name, tensor))
    buckets: list[list[tuple[str, Tensor]]] = []
    room = 0
    for block in blocks.values():
        size = sum(tensor.nbytes for _, tensor in block)
        if size > room or not buckets:
            buckets.append([])
            room = BUCKET_BYTES
        buckets[-1] += block
        room -= size
    return buckets


def _pickled(bucket: list[tuple[str, Tensor]]) -> str:
    file = io.BytesIO()
    ForkingPickler(file).dump(bucket)
    return base64.b64encode(file.getvalue()).decode()


def fits_shared_memory(size: int) -> bool:
    """A container's is often only 64 MB."""
    free = shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0
    if free < size:
        logger.warning(
            "%s has %.2g GB free and the weights need %.2g GB, so they go through the run's "
            "folder, which is slower. In Docker, raise --shm-size.",
            *(SHARED_MEMORY, free / 1e9, size / 1e9),
        )
    return free >= size
