"""Console logs, streamed: metric lines among colour codes, Ray prefixes and progress bars."""

from pathlib import Path

from check_metrics.readers.recorder import Doubt, Recorder

_ENOUGH_STACK_LINES = 10


def read(path: Path, recorder: Recorder) -> None:
    """By the user's patterns if there are any, or else by the strictest shape that it holds.

    RL stacks also print their models' answers, and "Step 1: x = 2.5" in one is no metric.
    """
    if recorder.patterns:
        from check_metrics.readers.console import patterns

        patterns.read(path, recorder)
        return
    from check_metrics.readers.console import shapes, stacks, unread

    stacks.read(path, recorder)
    if not recorder.tracks and not recorder.cut_records:
        recorder.doubt = Doubt.LOOSE_SHAPE
        shapes.read(path, recorder)
    # An RL stack's lines are unmistakable, so once there are many we spare its huge log this pass.
    is_settled = recorder.doubt == Doubt.NONE and recorder.longest_track() >= _ENOUGH_STACK_LINES
    if recorder.tracks and not is_settled:
        unread.refuse_if_mostly_unread(path, recorder)
