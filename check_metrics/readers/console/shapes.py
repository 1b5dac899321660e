"""Metric lines in the shapes that most trainers print: a step, then names and numbers.

nanoGPT:      step 10: train loss 4.2, val loss 4.3
its speedrun: step:10/500 val_loss:3.2 train_time:1000ms
Megatron-LM:  iteration 10/ 500 | lm loss: 1.2E+01 | grad norm: 1.25 |
torchtitan:   step: 10  loss:  3.5  tps: 1,234
fairseq:      {"loss": "3.2", "num_updates": "10"}, or loss=3.2, num_updates=10
Hugging Face: {'loss': 0.5, 'epoch': 0.1}
"""

import re
from collections import deque
from pathlib import Path
from typing import NamedTuple

from check_metrics.names import measures_learning
from check_metrics.readers.console.dicts import Items, printed_dict, read_trainer_dicts
from check_metrics.readers.console.lines import NON_FINITE, NUMERAL, Line, lines_with
from check_metrics.readers.console.stacks import stops_short
from check_metrics.readers.out_of_order import EVALUATION
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.rows import find_step_key
from check_metrics.readers.values import number, whole_step

_WORDS = (b"step", b"iter", b"update", b"epoch", b"episode")
# Longer lines are dumps of settings or of text.
MAX_LINE = 20_000
# Between the step and the first value there may stand "on validation set", but no paragraph.
_MAX_HEADING = 40


def _opening(words: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?<![\w/.-])(?<!per )(?<!max )(?<!every )(?:{words})(?:\(\w++\))?\s*+[:=#]?[\s\[]*+"
        r"(\d{1,3}(?:,\d{3}){1,5}(?!\d)|\d{1,18}+)(?!\w|[.:-]\d)(?:\s*+(?:/|of)\s*+\d[\d,]*+)?",
        re.IGNORECASE,
    )


_STEP = _opening(r"(?:global|train)[_/]step|step|iter|iteration|update|num_updates")
_EPOCH = _opening("epoch|episode")
_WORD = r"(?:[\w/@.%-]|\([^()\s]{1,20}\))++"
_ITEM = re.compile(
    # In "number of nan iterations", nan is part of the name.
    rf"(?<![\w/@.%-])(?=[^\W\d])({_WORD}(?: (?:of nan|(?![-+.\d]|{NON_FINITE}){_WORD})){{0,7}}+)"
    r"(?:\s*+([:=])\s*+|\s++)(?:(?:tensor|np\.\w++)\()?\[?"
    rf"([-+]?(?:{NUMERAL}|{NON_FINITE}))(?![:.-]?\d)"
    r"(?:[A-Za-z%]{1,5}(?:/\w++)?| (?:ms|s|sec|[KMG]i?B|it/s)(?=\s|$|[,;|)]))?(?![\w=])"
)
_PROSE = re.compile(r"(?:^| )(?:in|to|at|of|is|by|for|from|with|than|and|took)$|(?: \S++){4}")


class _Printed(NamedTuple):
    step: int
    items: Items
    # The word that marks the line as an evaluation's, such as "validation".
    phase: str = ""


def read(path: Path, recorder: Recorder) -> None:
    by_epoch = Recorder()
    recent: deque[Items] = deque(maxlen=50)
    phased: dict[str, str] = {}
    trainer_dicts = 0
    for line in lines_with(path, _WORDS):
        if len(line.text) > MAX_LINE:
            continue
        target, printed = recorder, _dict_line(path, line, recorder)
        trainer_dicts += printed is None and "'epoch'" in line.text
        if printed is None and (printed := _plain_line(line.text, _STEP)) is None:
            target, printed = by_epoch, _plain_line(line.text, _EPOCH)
        if printed is None:
            continue
        step, items, phase = printed
        if phase:
            phased |= {f"{phase} {name}": name for name in items}
            items = {f"{phase} {name}": text for name, text in items.items()}
        values = {name: float(text.replace(",", "")) for name, text in items.items()}
        is_open = not line.is_ended and line.text[-1] not in "|})"
        if is_open and stops_short(items, recent):
            recorder.cut_off(path, f"line {line.number}", step, values, may_be_whole=True)
        else:
            target.add(step, values.items())
            recent.append(items)
    if trainer_dicts > recorder.longest_track():
        from_dicts = Recorder()
        read_trainer_dicts(path, from_dicts)
        if from_dicts.longest_track() > recorder.longest_track():
            recorder.tracks = from_dicts.tracks
            recorder.notes += from_dicts.notes
    if not recorder.tracks:
        recorder.tracks = by_epoch.tracks
    elif by_epoch.tracks.keys() - recorder.tracks.keys():
        recorder.notes.append(f"In {path.name}, lines with an epoch and no step went unread.")
    # An evaluation's metric keeps its printed name, unless training prints that name too.
    for name, bare in phased.items():
        if name in recorder.tracks and bare not in recorder.tracks:
            recorder.tracks[bare] = recorder.tracks.pop(name)


def items_in(text: str) -> Items:
    """The names and numbers on a line, whether or not it has a step."""
    if found := printed_dict(text):
        return {name: value for name, value in found[1].items() if number(value) is not None}
    items = _ITEM.findall(text)
    return {name: value for name, mark, value in items if mark or not _PROSE.search(name)}


def _dict_line(path: Path, line: Line, recorder: Recorder) -> _Printed | None:
    """A dict that holds its step, or follows one."""
    if (found := printed_dict(line.text)) is None:
        return None
    start, row, is_closed = found
    key = find_step_key(row.keys() - {"epoch", "steps"}, recorder.step_key)
    before = _STEP.search(line.text, 0, start)
    step = whole_step(row.pop(key) if key else before and before[1].replace(",", ""))
    values = {name: value for name, text in row.items() if (value := number(text)) is not None}
    if not is_closed and not line.is_ended:
        recorder.cut_off(path, f"line {line.number}", step, values)
    if step is None or not is_closed or not values:
        return None
    return _Printed(step, {name: repr(value) for name, value in values.items()})


def _plain_line(text: str, opening: re.Pattern[str]) -> _Printed | None:
    if not (found := opening.search(text)):
        return None
    after = _ITEM.findall(text, found.end())
    first = text.find(after[0][0], found.end()) if after else found.end()
    if first - found.end() > _MAX_HEADING:
        return None
    # Before the step stand loggers' prefixes, with their process ids and line numbers.
    prefix = text[: found.start()]
    # fairseq prints its step among the values, with a bar between each two.
    is_among_cells = found[0].startswith("num_updates") and prefix.endswith("| ")
    before = _ITEM.findall(prefix) if is_among_cells or "=" in prefix or ": " in prefix else []
    items = {
        name: value
        for name, mark, value in before
        if (mark or is_among_cells) and (not value.isdecimal() or measures_learning(name))
    }
    items |= {name: value for name, mark, value in after if mark or not _PROSE.search(name)}
    # "Step 2: add 5" and "Step 3: x = 4" are someone's arithmetic.
    marked = (len(name) > 1 for name, mark, _ in after if mark)
    if all(map(str.isdecimal, items.values())) and not (items and any(marked)):
        return None
    heading = text[0 if is_among_cells else max(found.start() - 24, 0) : first]
    phases = EVALUATION.findall(heading.replace("validate", "val"))
    return _Printed(int(found[1].replace(",", "")), items, phases[-1] if phases else "")
