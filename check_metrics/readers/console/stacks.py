"""The metric lines of RL stacks. Their form is known, so a damaged one is refused.

verl:          step:3 - actor/grad_norm:np.float64(2.0) - critic/score/mean:-0.1375
slime, miles:  rollout 3: {'rollout/raw_reward': 0.5, 'rollout/truncated': 0.0}
"""

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from check_metrics.errors import SourceError
from check_metrics.readers.console.dicts import Items, dict_items
from check_metrics.readers.console.lines import lines_with
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.rows import Row, record_cut_row, record_rows
from check_metrics.readers.values import looks_cut

_VERL = re.compile(r"(?<![a-z_/.-])step: ?(\d{1,18}) - ")
_SLIME = re.compile(r"(?<![a-z_/.])(?:step|rollout|perf|eval|passrate|multi_turn) (\d{1,18}): \{")

_NUMBER = r"[-+]?(?:\d++\.?\d*+(?:e[-+]?\d++)?|nan|inf)"
# Another process may print before the line's newline does.
_GLUED = r"\s|\(\w[^()]{0,200} pid=|\[|[A-Z]"
_VERL_ITEM = re.compile(
    rf"(\S.{{0,999}}?): ?(?:({_NUMBER}|[\w.]++\([^()]*+\))(?=$|{_GLUED})"
    r"|([A-Za-z_]\w*+|'[^']*+'|\[[^\[\]]*+\])(?=$| - ))"
)


class _BrokenLineError(Exception):
    """A metric line stops, or turns into something else, part of the way along."""


def read(path: Path, recorder: Recorder) -> None:
    record_rows(path, _rows(path, recorder), "line", recorder)


def _rows(path: Path, recorder: Recorder) -> Iterator[tuple[int, Row]]:
    broken: tuple[int, str, Row] | None = None
    recent: deque[Items] = deque(maxlen=50)
    for line, text, is_ended in lines_with(path, (b"step:", b": {")):
        verl, slime = _VERL.search(text), _SLIME.search(text)
        opening = min(filter(None, (verl, slime)), key=re.Match.start, default=None)
        if opening is None:
            continue
        readable: Row = {"step": int(opening[1])}
        try:
            items = (_verl_items if opening is verl else _slime_items)(text[opening.end() :])
            if not is_ended and opening is verl and items and stops_short(items, recent):
                readable = {**items, **readable}
                raise _BrokenLineError
        except _BrokenLineError:
            items = None
        if broken and items != {}:
            raise SourceError(
                f"{path}, line {broken[0]} is a damaged metric line, ending in "
                f"{broken[1][-50:]!r}. Mend or remove that line."
            )
        if items is None:
            broken = line, text, readable
        elif items:
            recent.append(items)
            yield line, {**items, "step": int(opening[1])}
    if broken:
        record_cut_row(path, f"line {broken[0]}", broken[2], recorder, len(broken[2]) > 1)


def _verl_items(text: str) -> Items:
    """Empty if this is prose that only starts like a metric line."""
    items: Items = {}
    position = 0
    while item := _VERL_ITEM.match(text, position):
        if item[2]:
            items[item[1]] = item[2]
        if not text.startswith(" - ", item.end()):
            if text[item.end() :] == " -":
                break
            is_prose = len(items) == 1 and " " in item[1] and "/" not in item[1]
            return {} if is_prose else items
        position = item.end() + 3
    if items or re.fullmatch(r"\S+/\S*", text):
        raise _BrokenLineError
    return items


def _slime_items(text: str) -> Items:
    items, is_closed = dict_items(text)
    if is_closed:
        return items
    # Their metrics all have a prefix. Any other dict was someone's debugging.
    if re.match(r"['\"](\w*$|\w+/)", text):
        raise _BrokenLineError
    return {}


def stops_short(items: Items, recent: deque[Items]) -> bool:
    """Whether a last line with no newline was cut off, to judge by the lines before it."""
    name, value = next(reversed(items.items()))
    alike = [earlier for earlier in recent if name in earlier]
    if alike and all(next(reversed(earlier)) != name for earlier in alike):
        return True
    return looks_cut(value, [earlier[name] for earlier in alike])
