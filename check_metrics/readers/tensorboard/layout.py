"""Where in one TensorBoard `Event` the scalars lie. Field numbers are those of its .proto files."""

from typing import NamedTuple

from check_metrics.readers.wire import Span, WireError, fields, integer, members, text

WALL_TIME, STEP, _SUMMARY, _SESSION_LOG = 1, 2, 5, 7
_SESSION_STATUS, _SESSION_START = 1, 1
_TAG, _SIMPLE_VALUE, _NODE_NAME, _TENSOR, _METADATA = 1, 2, 7, 8, 9
_PLUGIN_DATA, _PLUGIN_NAME, _DATA_CLASS, _SCALAR_CLASS = 1, 1, 4, 1
_DTYPE, _SHAPE, _CONTENT = 1, 2, 4
_DIMENSION, _DIMENSION_SIZE = 2, 1

# TensorFlow's dtype: how it is stored, and the field that holds it outside `tensor_content`.
_DTYPES = {
    **{1: ("<f4", 5), 2: ("<f8", 6), 19: ("<f2", 13), 14: ("bfloat16", 13)},
    **{3: ("<i4", 7), 4: ("<u1", 7), 5: ("<i2", 7), 6: ("<i1", 7), 9: ("<i8", 10), 10: ("<u1", 11)},
}
_HALF_VAL = 13


class Slot(NamedTuple):
    """One number. `encoding` is a numpy dtype or "bfloat16"; `is_varint` says it is packed so."""

    span: Span
    encoding: str
    is_varint: bool = False


class Layout(NamedTuple):
    scalars: list[tuple[str, Slot]]
    other_tags: list[str]
    # Tags whose metadata names another plugin. It may come with their first event only.
    foreign_tags: list[str]
    starts_session: bool


def layout_of(event: bytes) -> Layout:
    scalars, other_tags, foreign_tags = [], [], []
    parts = dict(fields(event))
    for _, span in fields(event, parts.get(_SUMMARY, Span(0, 0))):
        value = members(event, span)
        tag = text(event, value.get(_TAG) or value.get(_NODE_NAME))
        slot = None
        if _SIMPLE_VALUE in value:
            slot = _fixed_slot(value[_SIMPLE_VALUE], "<f4")
        elif _is_foreign(event, members(event, value.get(_METADATA))):
            foreign_tags.append(tag)
        else:
            slot = _tensor_slot(event, members(event, value.get(_TENSOR)))
        if slot:
            scalars.append((tag, slot))
        else:
            other_tags.append(tag)
    status = members(event, parts.get(_SESSION_LOG)).get(_SESSION_STATUS)
    return Layout(scalars, other_tags, foreign_tags, integer(event, status) == _SESSION_START)


def _is_foreign(event: bytes, metadata: dict[int, Span]) -> bool:
    plugin = text(event, members(event, metadata.get(_PLUGIN_DATA)).get(_PLUGIN_NAME))
    is_scalar = integer(event, metadata.get(_DATA_CLASS)) == _SCALAR_CLASS
    return plugin not in ("", "scalars") and not is_scalar


def _tensor_slot(event: bytes, tensor: dict[int, Span]) -> Slot | None:
    dtype = _DTYPES.get(integer(event, tensor.get(_DTYPE)))
    shape = fields(event, tensor.get(_SHAPE, Span(0, 0)))
    sizes = (members(event, span).get(_DIMENSION_SIZE) for n, span in shape if n == _DIMENSION)
    if dtype is None or any(integer(event, size) != 1 for size in sizes):
        return None
    encoding, field = dtype
    if _CONTENT in tensor:
        return _fixed_slot(tensor[_CONTENT], encoding)
    if field not in tensor:
        return None
    if encoding in ("<f4", "<f8"):
        return _fixed_slot(tensor[field], encoding)
    if not 0 < tensor[field].end - tensor[field].start <= 10:
        raise WireError
    return Slot(tensor[field], encoding if field == _HALF_VAL else "<i8", is_varint=True)


def _fixed_slot(span: Span, encoding: str) -> Slot:
    if span.end - span.start != (2 if encoding == "bfloat16" else int(encoding[-1])):
        raise WireError
    return Slot(span, encoding)
