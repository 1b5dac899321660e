"""One recipe's comparison, from its first two runs to its status."""

import secrets
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from check_metrics.english import counted
from check_metrics.rounding import gaps_between
from check_metrics.verdict import Status, worst
from harness.execution.budget import Budget
from harness.git import git
from harness.judge import findings
from harness.judge.traces import INITIAL_WEIGHTS, OPTIMIZER_STEPS, says_something, shared_metrics
from harness.recipe.identity import differences, training_of
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.runs.comparison import Comparison
from harness.runs.optimizer_log import PREFIX
from harness.runs.probing import ProbeSettings
from harness.tools.compare.coverage import not_executed
from harness.tools.compare.examining import Examined, Examiner
from harness.tools.compare.orders import MAIN, Flow, Order, Planner, Ran, SideFailed, required
from harness.tools.compare.seeds import decide_by_seeds
from harness.tools.compare.sides import DEFAULT_SEED, DEFAULT_STEPS, Request, Sides

_NAMED = 5
_COARSE = 1e-3


class Comparing:
    """`result` fills up as `flow` goes on. `head` is the run whose record is to hold it."""

    def __init__(
        self, project: Project, request: Request, sides: Sides, place: str, budget: Budget | None
    ) -> None:
        self._project, self._request, self._sides, self._budget = project, request, sides, budget
        recipe = sides.head.template.outline
        steps = request.steps or recipe.compare.steps or DEFAULT_STEPS
        seed = next(seed for seed in (request.seed, recipe.seed, DEFAULT_SEED) if seed is not None)
        self._bases = Planner(project, sides.base, steps, place)
        self._heads = Planner(project, sides.head, steps, place)
        self._ignore = recipe.compare.ignore
        self._checked = [*self._heads.full.checked_metrics, *self._bases.full.checked_metrics]
        words = [*sides.reproduce, "--steps", str(steps), "--seed", str(seed)]
        expect = request.expect or recipe.compare.expect
        held = recipe.quarantine_in_force()
        self.head: Ran | None = None
        self.result = Comparison(
            recipe=recipe.name,
            base=sides.base.facts,
            head=sides.head.facts,
            expect=expect,
            seed=seed,
            quarantine=str(held) if held else None,
            reproduce=shlex.join(words + ["--expect", expect] * (expect != recipe.compare.expect)),
        )

    def flow(self) -> Flow[None]:
        result = self.result
        try:
            status = yield from self._status()
        except SideFailed as failure:
            status, record = "incomplete", failure.ran.record
            result.problems += [str(failure), *self._hints(failure)]
            result.log_tail = record.log_tail
        if self._request.require_coverage and result.not_executed:
            lines = counted(result.lines_not_executed, "changed line")
            result.problems.append(f"Coverage is required, and the head never executed {lines}.")
        result.status = worst([status, "incomplete" if result.problems else "pass"])

    def _status(self) -> Flow[Status]:
        result = self.result
        base, head = yield from self._first_runs()
        if lack := self._nothing_to_compare(base, head):
            result.problems.append(lack)
            return "incomplete"
        examiner = self._examiner(base, head)
        examined = yield from examiner.examine()
        base = examiner.base
        if examined.finding != "identical" and (clash := _hardware_clash(base, head)):
            result.problems.append(clash)
            return "incomplete"
        if examined.finding == "unrepeatable":
            step, advice = examined.beyond[0].step, self._heads.switches.advice
            result.notes.append(f"The base differs from itself from step {step}. {advice}")
        if examined.finding == "unrepeatable" or examined.flip_at is not None:
            examined = yield from self._on_replayed_rollouts(examined, head)
        self._report(examined)
        if (yield from self._controls_changed(examiner, examined)):
            return "fail"  # Seeds run no controls, so they could only excuse it.
        if result.finding in ("identical", "rounding"):
            return "pass"
        if result.finding == "changed" and result.expect == "same":
            return "fail"
        planners, request = (self._bases, self._heads), self._request
        return (yield from decide_by_seeds(result, planners, base, request, self._budget))

    def _first_runs(self) -> Flow[tuple[Ran, Ran]]:
        sides, result = self._sides, self.result
        # The base is watched for files of the user's checkout, which it must not be running.
        base_probe = ProbeSettings(root=sides.repository)
        head_probe = ProbeSettings(root=sides.head.tree, lines_of=tuple(sides.changed))
        while True:
            base, head = yield [
                self._bases.short(result.seed, base_probe, controls=True),
                replace(self._heads.short(result.seed, head_probe, controls=True), reuse=False),
            ]
            can_stop = self._bases.is_short and self._bases.switches.stop_after
            refuses = base.fault and not base.history and not head.fault
            if not (refuses and can_stop and self._bases.keeps_schedules):
                break
            # The base's trainer may be older than its switch to stop early.
            self._bases = replace(self._bases, keeps_schedules=False)
            self._heads = replace(self._heads, keeps_schedules=False)
        self.head = head
        result.base.run_dir, result.head.run_dir = base.record.run_dir, head.record.run_dir
        required(head, "head")
        result.not_executed = self._not_executed(head)
        result.files = sorted({name for probe in head.probes.values() for name in probe.files})
        result.notes += sorted({text for probe in head.probes.values() for text in probe.problems})
        required(base, "base")
        if self._request.is_of_commits:
            outlines = (training_of(side.template.outline) for side in (sides.base, sides.head))
            if edits := differences(*outlines):
                result.notes.append(f"The recipe differs: {_some(edits, '; ')}.")
        return base, head

    def _examiner(self, base: Ran, head: Ran) -> Examiner:
        seed = self.result.seed
        return Examiner(self._bases, self._heads, seed, base, head, self._checked, self._ignore)

    def _nothing_to_compare(self, base: Ran, head: Ran) -> str | None:
        before, after = base.trace(MAIN, self._ignore), head.trace(MAIN, self._ignore)
        shared = shared_metrics(before, after)
        self.result.came = sorted(after.series.keys() - {*shared, OPTIMIZER_STEPS})
        self.result.went = sorted(before.series.keys() - {*shared, OPTIMIZER_STEPS})
        if not self._sides.base.is_working_tree and (
            leaked := sorted(base.probes[MAIN].files & self._sides.changed.keys())
        ):
            return (
                f"The base ran {_some(leaked)} from your checkout, and not its own. If that is "
                "imported through an editable install, add its folder to PYTHONPATH in the "
                "recipe's env. If it is not committed, commit it."
            )
        if not any(says_something(before, metric) for metric in shared):
            return (
                "The two sides share no metric but times, counters, learning rates and NaN. "
                "Log a loss or a reward within the compared steps, or give more --steps."
            )
        has_weights = findings.weights_moved(before, after) is not None
        for metric in self.result.went:
            is_renamed = any(after.series[new] == before.series[metric] for new in self.result.came)
            is_due = metric in self._heads.full.checked_metrics
            if is_due or (metric in self._checked and not (is_renamed or has_weights)):
                return f"The recipe checks {metric!r}, which the base logs and the head does not."
        return None

    def _on_replayed_rollouts(self, live: Examined, head: Ran) -> Flow[Examined]:
        """Trains both sides on the base's rollouts, which takes the sampler out of the question."""
        record, replay = self._bases.switches.record, self._heads.switches.replay
        if not (record and replay and head.plan.observing):
            return live
        seed, notes = self.result.seed, self.result.notes
        folder = self._project.home / "compare" / f"rollouts-{secrets.token_hex(4)}"
        bases, heads = (one.with_overrides(replay(folder)) for one in (self._bases, self._heads))
        try:
            recording = self._bases.with_overrides(record(folder)).short(seed, ProbeSettings())
            required((yield [recording])[0], "base, while it recorded rollouts,")
            base, replayed = yield [
                bases.short(seed, ProbeSettings()),
                Order(heads.short(seed, head.plan.observing.probe).plan),
            ]
            examiner = self._examiner(required(base, "base"), required(replayed, "head"))
            examined = yield from replace(examiner, bases=bases, heads=heads).examine()
        except SideFailed as failure:
            notes.append(f"The rollouts could not be replayed. {failure}")
            return live
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if examined.finding == "unrepeatable":
            notes.append("It differs from itself on replayed rollouts too.")
            return live
        if examined.finding == "changed" or live.flip_at or not self._samples_anew(head, replayed):
            notes.append("Both sides trained on the base's rollouts. Sampling was not compared.")
            return examined if examined.finding != "identical" or not live.flip_at else live
        notes.append(
            f"On the base's rollouts the finding is {examined.finding}, but the change may also "
            "affect sampling, which a replay leaves out."
        )
        return live

    def _samples_anew(self, live: Ran, replayed: Ran) -> bool:
        """Whether the change reaches any code or setting that the replay may have gone without."""
        sides = self._sides
        if training_of(sides.base.template.outline) != training_of(sides.head.template.outline):
            return True
        ran, reran = (run.probes[MAIN].executed for run in (live, replayed))
        if ran is None or reran is None or not all(name.endswith(".py") for name in sides.changed):
            return bool(sides.changed)
        return any(lines - reran.get(name, set()) for name, lines in ran.items())

    def _controls_changed(self, examiner: Examiner, main: Examined) -> Flow[bool]:
        result, base, head = self.result, examiner.base, examiner.head
        if left_out := self._heads.controls_left_out:
            result.notes.append(f"More --steps are needed to run the control {_some(left_out)}.")
        for side, ran in (("base", base), ("head", head)):
            result.problems += [f"On the {side}: {p}" for p in ran.record.own_account().problems]
        before = {check.check: check for check in base.record.checks}
        for check in head.record.checks:
            held = before[check.check].status if check.check in before else None
            if check.status == "pass" or main.finding == "unrepeatable":
                continue
            if held == check.status:
                result.notes.append(f"{check.check} already fails on the base. {check.message}")
            elif check.status == "fail" and held == "pass":
                result.notes.append(
                    f"{check.check} holds on the base and fails on the head. {check.message}"
                )
                if result.finding != "changed":
                    result.finding, result.first_step = "changed", check.parted_at
                    result.metrics = [reading.metric for reading in check.readings]
                    yield from self._control_runs_differ(examiner)
                return True
            else:
                result.problems.append(
                    f"{check.check} is {check.status} on the head. {check.message}"
                )
        if result.finding == "identical":
            return (yield from self._control_runs_differ(examiner))
        return False

    def _control_runs_differ(self, examiner: Examiner) -> Flow[bool]:
        """Code that only a control runs, such as a resume, shows only in that control's run."""
        base, head = examiner.base, examiner.head
        for name in [name for name in head.probes if name in base.probes and name != MAIN]:
            settings = [ran.plan.recipe.controls[name] for ran in (base, head)]
            if settings[0] != settings[1] or not (base.record.whole and head.record.whole):
                continue
            examined = yield from replace(examiner, part=name).examine()
            if examined.finding == "changed":
                self._report(examined)
                self.result.notes.append(
                    f"These figures are from the runs of the control {name!r}."
                )
                return True
            if examined.finding == "rounding" and self.result.finding == "identical":
                self.result.finding = "rounding"
                self.result.notes.append(f"Only the runs of the control {name!r} differ.")
        return False

    def _report(self, examined: Examined) -> None:
        result, base, head = self.result, examined.base, examined.head
        shared, gaps = shared_metrics(base, head), gaps_between(base, head)
        shown_gaps = examined.beyond or [
            gap for gap in gaps if examined.flip_at is None or gap.step < examined.flip_at
        ]
        moves = findings.moves_of(shown_gaps, base)
        result.finding, result.compared = examined.finding, len(shared)
        result.first_step = shown_gaps[0].step if shown_gaps else None
        result.stage = findings.earliest_stage(examined.beyond) if examined.beyond else None
        result.metrics, result.moves = [move.metric for move in moves], moves[: findings.MAX_MOVES]
        result.weights_moved = findings.weights_moved(base, head)
        last = max(base.step_of(metric, max(base.series[metric])) for metric in shared)
        result.last_step = last if examined.flip_at is None else examined.flip_at - 1
        plotted = [*result.metrics[:3], *self._checked, f"{PREFIX}update_norm", *shared]
        result.curves = findings.curves_of(examined.envelope, base, head, plotted)
        result.notes += [n for n in _remarks(examined, shared) if n not in result.notes]

    def _not_executed(self, head: Ran) -> dict[str, list[int]]:
        executed: dict[str, set[int]] = {}
        for probe in head.probes.values():
            for name, lines in (probe.executed or {}).items():
                executed.setdefault(name, set()).update(lines)
        tree = self._sides.head.tree
        return not_executed(self._sides.changed, tree, executed) if tree else {}

    def _hints(self, failure: SideFailed) -> list[str]:
        hints = [f"Its run folder is {shown(Path(failure.ran.record.run_dir))}."]
        repository, log = self._sides.repository, "\n".join(failure.ran.record.log_tail)
        side = self._sides.head if failure.side == "head" else self._sides.base
        if repository and not side.is_working_tree:
            untracked = git(repository, "ls-files", "-z", "--others", "--exclude-standard")
            named = (name for name in untracked.split("\0") if name and Path(name).name in log)
            home = self._project.home
            if absent := [name for name in named if not (repository / name).is_relative_to(home)]:
                hints.append(
                    f"{_some(absent)} is only in your working tree. Commit it if it is code, or "
                    "list it in .gitignore if it is data: both sides see what git ignores."
                )
        return hints


def _remarks(examined: Examined, shared: list[str]) -> list[str]:
    base, head, remarks = examined.base, examined.head, []
    if examined.flip_at is not None:
        remarks.append(
            f"At step {examined.flip_at} rounding changed what was sampled, so later steps were "
            "not judged."
        )
    if examined.noise:
        remarks.append(
            f"{_some(examined.noise)} differed between two runs of the base that trained alike, "
            "and so was left out."
        )
    if examined.finding in ("rounding", "changed") and examined.envelope.guessed:
        remarks.append(
            "The probe saw no torch optimizer to nudge, so rounding was not measured. It was taken "
            f"to be a difference under {examined.envelope.allowed('', 0):.0g} at first."
        )
    widest = max(
        (examined.envelope.allowed(m, 0) for m in base.probed if "grad_norm" in m), default=0
    )
    if examined.finding == "rounding" and widest > _COARSE:
        remarks.append(
            f"Rounding alone may move the gradient norm by {widest:.2%} here, so a smaller change "
            "is hidden. A comparison in float32 sees more."
        )
    if examined.beyond and any(
        g.metric.startswith(INITIAL_WEIGHTS) for g in gaps_between(base, head)
    ):
        remarks.append("The weights differ before the first step.")
    if holed := [
        m
        for m in shared
        if m not in base.probed | {OPTIMIZER_STEPS}
        and base.series[m].keys() != head.series[m].keys()
    ]:
        remarks.append(
            f"The sides log {_some(holed)} at different steps. Those in common were compared."
        )
    if broken := [m for m in shared if any(value != value for value in base.series[m].values())]:
        remarks.append(f"{_some(broken)} is NaN on the base.")
    return remarks


def _hardware_clash(base: Ran, head: Ran) -> str | None:
    models = base.record.ran_on, head.record.ran_on
    if None in models or models[0] == models[1]:
        return None
    return (
        f"The base ran on {models[0]} and the head on {models[1]}, which round differently. "
        "Hold the recipe to one kind of machine, with a partition, constraint or runner label."
    )


def _some(names: list[str], separator: str = ", ") -> str:
    more = len(names) - _NAMED
    return separator.join(names[:_NAMED]) + (f" and {more} more" if more > 0 else "")
