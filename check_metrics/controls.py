"""A run's history carries its control runs' metrics, each under `control:NAME/`."""

from collections.abc import Mapping

from check_metrics.history import History

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}"
NAME_RULE = "A control's name is up to 40 letters, digits, _ and -."
_PREFIX = "control:"


def prefix_of(control: str) -> str:
    return f"{_PREFIX}{control}/"


def is_control_metric(metric: str) -> bool:
    return metric.startswith(_PREFIX)


def has_control(history: History, control: str) -> bool:
    return any(metric.startswith(prefix_of(control)) for metric in history)


def with_controls(history: History, controls: Mapping[str, History]) -> History:
    metrics, notes = dict(history), list(history.notes)
    for name, control in controls.items():
        metrics |= {prefix_of(name) + metric: logged for metric, logged in control.items()}
        notes += [f"The control {name!r}: {note}" for note in control.notes]
    joined = history._with_metrics(metrics)
    joined.notes = tuple(notes)
    for name, control in controls.items():
        joined.problems += tuple(f"The control {name!r}: {lack}" for lack in control.problems)
    return joined


def without_controls(history: History) -> History:
    own = {metric: logged for metric, logged in history.items() if not is_control_metric(metric)}
    return history._with_metrics(own)
