"""Sees a run's controls through, and adds what they logged to the run's history."""

from dataclasses import dataclass, field, replace

from check_metrics import History
from check_metrics.controls import with_controls
from check_metrics.history import Series
from harness.execution.attempt import Attempt
from harness.execution.cost import gpu_hours
from harness.execution.journal import Entry, Journal
from harness.execution.pick_up import new_entry
from harness.execution.runner import Runner
from harness.launchers import endings
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.runs.plan import RunPlan


class Controls:
    """Holds back each run that has controls, until they have ended."""

    def __init__(self, project: Project, runner: Runner, journal: Journal) -> None:
        self._project, self._runner, self._journal = project, runner, journal
        self._under_way: dict[str, tuple[_Controlled, Entry]] = {}  # by the id of the leg

    def is_leg(self, attempt: Attempt) -> bool:
        return attempt.plan.id in self._under_way

    def start(self, run: Attempt) -> Attempt | None:
        """Hands the run back at once if it has no control, or did not end well."""
        if not run.plan.controls or _faults(run):
            return run
        controlled = _Controlled(run, dict(run.plan.controls))
        for first, *_ in run.plan.controls.values():
            self._launch(controlled, first)
        return None

    def take(self, leg: Attempt) -> Attempt | None:
        """The run with its controls' metrics, if this was the last leg that it waited for."""
        controlled, entry = self._under_way.pop(leg.plan.id)
        self._journal.forget(entry)
        if leg.infrastructure and controlled.retries < self._project.site.max_retries:
            replanned = controlled.run.plan.again(self._project, leg.plan.seed)
            self._launch(controlled, controlled.start_again(leg, replanned))
        elif following := controlled.take(leg):
            self._launch(controlled, following, entry.launch + 1)
        return controlled.joined() if controlled.is_done else None

    def give_up(self) -> list[Attempt]:
        """The runs that still wait, after their legs have been cancelled."""
        for _, entry in self._under_way.values():
            self._journal.forget(entry)
        return [one.joined() for one in dict.fromkeys(one for one, _ in self._under_way.values())]

    def _launch(self, controlled: "_Controlled", leg: RunPlan, launch: int = 1) -> None:
        entry = new_entry(leg, f"control of {controlled.run.plan.run_dir}")
        entry.launch = launch
        self._under_way[leg.id] = controlled, entry
        self._runner.add(leg, entry, urgent=True)


@dataclass(eq=False)
class _Controlled:
    """A run that has ended well, and waits for its controls."""

    run: Attempt
    planned: dict[str, tuple[RunPlan, ...]]  # each control's legs
    ended: dict[str, list[Attempt]] = field(default_factory=dict)
    retries: int = 0
    gpu_hours: float = 0.0

    def take(self, leg: Attempt) -> RunPlan | None:
        """Returns the leg that resumes this one, if there is one to start."""
        name = self._name_of(leg)
        self.ended.setdefault(name, []).append(leg)
        self.gpu_hours += gpu_hours(leg.plan, leg.seconds)
        return None if self._is_over(name) else self.planned[name][len(self.ended[name])]

    def start_again(self, lost: Attempt, replanned: RunPlan) -> RunPlan:
        """Returns the control's first leg, in the new folder that `replanned` gives it."""
        name = self._name_of(lost)
        self.retries += 1
        self.gpu_hours += gpu_hours(lost.plan, lost.seconds)
        self.planned[name] = replanned.controls[name]
        self.ended.pop(name, None)
        return self.planned[name][0]

    @property
    def is_done(self) -> bool:
        return all(map(self._is_over, self.planned))

    def joined(self) -> Attempt:
        """The run, with whatever its controls have logged by now."""
        problems = [
            f"The control {name!r}, in {shown(legs[0].run_dir)}: {problem}"
            for name, legs in self.planned.items()
            for problem in self._problems(name)
        ]
        histories = {
            name: joined_legs(legs[0].history, legs[-1].history)[0]
            for name, legs in self.ended.items()
        }
        return replace(
            self.run,
            history=with_controls(self.run.history, histories),
            problems=tuple(problems),
            cause=None if self.is_done else endings.INTERRUPTED,
            control_gpu_hours=self.gpu_hours,
            control_dirs={name: str(legs[0].run_dir) for name, legs in self.planned.items()},
        )

    def _name_of(self, leg: Attempt) -> str:
        return next(n for n, legs in self.planned.items() if legs[0].run_dir == leg.plan.run_dir)

    def _is_over(self, name: str) -> bool:
        legs = self.ended.get(name, [])
        return len(legs) == len(self.planned[name]) or any(map(_faults, legs))

    def _problems(self, name: str) -> list[str]:
        if not self._is_over(name):
            return ["It was interrupted."]
        first, last = self.ended[name][0], self.ended[name][-1]
        if faults := _faults(last):
            return faults
        problem = None if last is first else joined_legs(first.history, last.history)[1]
        return [problem] if problem else []


def _faults(leg: Attempt) -> list[str]:
    shortfall = leg.plan.schedule.shortfall(leg.history)
    return list(leg.problems) or ([shortfall] if shortfall else [])


def joined_legs(stopped: History, resumed: History) -> tuple[History, str | None]:
    """The whole history, since a trainer may begin its log anew, and why it shows no resume."""
    metrics: dict[str, Series | float] = {}
    for metric, logged in (*stopped.items(), *resumed.items()):
        earlier = metrics.get(metric)
        if isinstance(earlier, dict) and isinstance(logged, dict):
            logged = earlier | logged
        metrics[metric] = logged
    problem = (
        "It did not go on from where it was stopped, so no resume was tested. See that it saves "
        "a checkpoint before it stops, and loads it when it starts again."
    )
    return History(metrics, resumed.notes), None if _goes_on_from(stopped, resumed) else problem


def _goes_on_from(stopped: History, resumed: History) -> bool:
    """A run that starts over matches too. It shows in first points that differ, such as times."""
    has_grown = False
    for metric, before in stopped.items():
        if isinstance(before, dict) and before and isinstance(after := resumed.get(metric), dict):
            step = next(iter(before))
            # As text, so that NaN equals itself.
            if repr(after.get(step, before[step])) != repr(before[step]):
                return False
            has_grown |= max(after, default=step) > max(before)
    return has_grown
