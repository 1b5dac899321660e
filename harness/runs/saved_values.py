"""Reads a saved file into named values. Nothing in it is executed, and torch is not needed."""

import io
import json
import math
import pickle
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from harness.runs.trace import Array, Value

SAMPLED = 64  # elements of each array
MAX_VALUES = 200_000
MAX_PARSED_BYTES = 64 * 2**20  # of text or a pickle. A larger one is known only by its checksum.
_SHORT = 200
_TYPES = {
    **dict.fromkeys(("DoubleStorage", "F64"), "float64"),
    **dict.fromkeys(("FloatStorage", "F32"), "float32"),
    **dict.fromkeys(("HalfStorage", "F16"), "float16"),
    **dict.fromkeys(("BFloat16Storage", "BF16"), "bfloat16"),
    **dict.fromkeys(("LongStorage", "I64"), "int64"),
    **dict.fromkeys(("IntStorage", "I32"), "int32"),
    **dict.fromkeys(("ShortStorage", "I16"), "int16"),
    **dict.fromkeys(("BoolStorage", "BOOL"), "bool"),
}
_NUMBER = re.compile(r"(?<![\w.])(?:[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|nan|-?inf)(?!\w)")


def values_in(path: Path, plain: Callable[[str], str]) -> dict[str, Value]:
    """`plain` takes out of a text what must differ between runs, such as the run's folder."""
    try:
        values: dict[str, Value] = {}
        for count, (key, value) in enumerate(_flattened(_contents(path, plain), "", plain, set())):
            if count > MAX_VALUES:
                raise ValueError("too many values")
            values[key] = value
        return values
    except Exception:  # A damaged file can fail in any way, and is then compared by its bytes.
        return {"": _opaque(_mapped(path))}


def _contents(path: Path, plain: Callable[[str], str]) -> object:
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(b"PK\x03\x04"):
        return _zipped(path)
    if start.startswith(b"\x93NUMPY"):
        return np.load(path, mmap_mode="r", allow_pickle=False)
    if path.suffix == ".safetensors":
        return _safetensors(_mapped(path))
    if path.stat().st_size > MAX_PARSED_BYTES:
        return _mapped(path).data
    content = path.read_bytes()
    if start.startswith(b"\x80"):
        stream = io.BytesIO(content)
        loaded = _InertUnpickler(stream).load()
        # The old format of torch.save is several pickles, and then the tensors.
        return content if stream.read(1) else loaded
    if path.suffix == ".json":
        return json.loads(content)
    text = plain(content.decode())
    numbers = [float(number) for number in _NUMBER.findall(text)]
    return {"words": _NUMBER.sub("#", text), "numbers": np.array(numbers)}


def _mapped(path: Path) -> np.ndarray:
    return np.memmap(path, mode="r") if path.stat().st_size else np.zeros(0, np.uint8)


def _safetensors(content: np.ndarray) -> dict[str, object]:
    start = 8 + struct.unpack("<Q", content[:8].tobytes())[0]
    header = json.loads(content[8:start].tobytes())
    for name, about in header.items():
        if name != "__metadata__":
            first, last = about["data_offsets"]
            elements = _elements(content[start + first : start + last], about["dtype"])
            header[name] = _array(elements, about["dtype"], about["shape"])
    return dict(header)


def _zipped(path: Path) -> object:
    """What torch.save writes, or any other archive, such as that of numpy.savez."""
    content = _mapped(path)
    with zipfile.ZipFile(path) as archive:

        def member(name: str) -> np.ndarray:
            about = archive.getinfo(name)
            if about.compress_type != zipfile.ZIP_STORED:
                return np.frombuffer(archive.read(name), np.uint8)
            lengths = struct.unpack_from("<HH", content.data, about.header_offset + 26)
            start = about.header_offset + 30 + sum(lengths)
            return content[start : start + about.file_size]

        names = archive.namelist()
        if pickled := next((name for name in names if name.endswith("/data.pkl")), None):
            folder = pickled.removesuffix(".pkl")
            stream = io.BytesIO(archive.read(pickled))
            return _InertUnpickler(stream, lambda key: member(f"{folder}/{key}")).load()
        return {
            name: np.load(archive.open(name)) if name.endswith(".npy") else member(name).data
            for name in names
        }


class _Inert:
    """Stands for every class and function that a pickle names, and only keeps what it is given."""

    name = ""
    arguments: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        made = super().__new__(cls)
        made.arguments, made.entries = arguments, dict(keywords)
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self.entries[len(self.entries)] = value

    add = append


class _InertUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], storage: Callable[[str], np.ndarray] | None = None) -> None:
        super().__init__(file)
        self._storage = storage

    def find_class(self, module: str, name: str) -> type:
        return type("Inert", (_Inert,), {"name": name})

    def persistent_load(self, reference: Any) -> tuple[str, np.ndarray]:
        assert self._storage is not None
        _, kind, key, *_ = reference
        return kind.name, self._storage(key)


def _rebuilt(one: _Inert) -> object:
    """The array or the plain data that it stands for."""
    match one.name, one.arguments:
        case "_rebuild_tensor_v2", [(kind, content), offset, shape, strides, *_]:
            elements = _elements(content, kind)[offset:]
            last = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
            if min((offset, *strides)) < 0 or (math.prod(shape) and last >= len(elements)):
                raise ValueError("the tensor lies outside its storage")
            in_bytes = [stride * elements.itemsize for stride in strides]
            return _array(np.lib.stride_tricks.as_strided(elements, shape, in_bytes), kind, shape)
        case "_rebuild_parameter", [tensor, *_]:
            return tensor
        case "encode", [str(text), _]:  # Protocol 2 has no bytes.
            return text.encode("latin-1")
        case "scalar", [dtype, content]:
            return _numpy(dtype, content).reshape(())
        case "_reconstruct", _ if not isinstance(one.state[4], list):
            return _numpy(one.state[2], one.state[4]).reshape(one.state[1])
        case "_frombuffer", [content, dtype, shape, *_]:
            return _numpy(dtype, content).reshape(shape)
        case "set" | "frozenset", [members]:
            return set(map(str, members))
    state = one.state if isinstance(one.state, dict) else {"state": one.state or ()}
    return {"arguments": one.arguments, **one.entries, **state}


def _numpy(dtype: _Inert, content: Any) -> np.ndarray:
    return np.frombuffer(
        _rebuilt(content) if isinstance(content, _Inert) else content,  # type: ignore[arg-type]
        dtype.arguments[0],
    )


def _flattened(
    value: Any, key: str, plain: Callable[[str], str], around: set[int]
) -> Iterator[tuple[str, Value]]:
    if id(value) in around:
        return
    around = around | {id(value)}
    if isinstance(value, set | frozenset):
        value = sorted(map(str, value))
    if isinstance(value, list | tuple) and len(value) > SAMPLED and _are_numbers(value):
        value = np.array(value, dtype=float)
    if isinstance(value, _Inert):
        yield from _flattened(_rebuilt(value), key, plain, around)
    elif isinstance(value, dict | list | tuple):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            label = name.arguments if isinstance(name, _Inert) else name
            yield from _flattened(part, f"{key}.{plain(str(label))}".lstrip("."), plain, around)
    elif isinstance(value, Array):
        yield key, value
    elif isinstance(value, np.ndarray | float):
        array = np.asarray(value)
        yield key, _array(array, array.dtype.name, array.shape)
    elif isinstance(value, bytes | bytearray | memoryview):
        yield key, _opaque(np.frombuffer(value, np.uint8))
    else:
        text = plain(value.name if isinstance(value, type) else str(value))  # type: ignore[attr-defined]
        checksum = zlib.crc32(text.encode(errors="replace"))
        text = text if len(text) <= _SHORT else f"{text[:60]}... ({checksum:08x})"
        yield key, text.encode(errors="replace").decode()


def _are_numbers(values: list[Any] | tuple[Any, ...]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _elements(content: np.ndarray, kind: str) -> np.ndarray:
    dtype = _TYPES.get(kind, "uint8")
    return content.view("uint16" if dtype == "bfloat16" else dtype)


def _array(elements: np.ndarray, kind: str, shape: Any) -> Array:
    dtype, flat = _TYPES.get(kind, kind), np.ascontiguousarray(elements).reshape(-1)
    sample = flat[np.linspace(0, flat.size - 1, min(flat.size, SAMPLED)).astype(int)]
    if dtype == "bfloat16":  # numpy lacks it, but it is the upper half of a float32.
        sample = (sample.astype(np.uint32) << 16).view(np.float32)
    numbers = sample.astype(float).tolist() if sample.dtype.kind in "fiub" else []
    return Array(
        dtype=dtype, shape=shape, checksum=zlib.crc32(flat.view(np.uint8).data), sample=numbers
    )


def _opaque(content: np.ndarray) -> Array:
    return Array(dtype="bytes", shape=(), checksum=zlib.crc32(content.data))
