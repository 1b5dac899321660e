"""Whether the numbers of two sides agree. Further runs are asked for only when they can help.

the same bit for bit                        identical
apart by no more than the last digit        rounding
a sampled token differs                     the head again, made to follow the base's draws
the base nudged: that moves it as far       rounding
the base again: it parts from itself        unrepeatable, unless what does repeat has changed
rounding, and then a jump in the samples    rounding up to there, unless other seeds jump too
the head again, twice: now it agrees        as those runs say, since the first was odd
anything else                               changed
rounding, but something tips over later     both again without autocast, to judge those steps
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from check_metrics.names import Stage, is_learning_rate, stage_of
from check_metrics.rounding import Envelope, Gap, Measurements, first_jump, gaps_between
from harness.judge import findings
from harness.judge.asking import BASE, HEAD, Question, Run, Runs, SideFailed
from harness.judge.measurements import (
    FINGERPRINT,
    STAGE_CHECKSUM,
    doubtful_names,
    measurements_of,
    tensors_of,
    up_to,
    without,
)
from harness.judge.tensors import forward
from harness.judge.tensors.verdict import (
    TensorVerdict,
    is_under_autocast,
    moves_as_far,
    parts_at,
    weigh,
)
from harness.runs.comparison import Finding
from harness.runs.tensors import Tensors

MAX_NUDGES = 2
FURTHER_SEEDS = 2


@dataclass
class Examined:
    finding: Finding
    base: Measurements
    head: Measurements
    envelope: Envelope
    # The logged figures. For `changed`, those that rounding does not explain, of which there may
    # be none. For `unrepeatable`, the base against itself.
    beyond: list[Gap] = field(default_factory=list)
    flip_at: int | None = None  # from this step on, the samples differ by rounding
    noise: tuple[str, ...] = ()  # left out, as readings of the machine
    runs: tuple[Run, Run] = (BASE, HEAD)  # A repeat stands in for a first run that was odd.
    tensors: TensorVerdict = field(default_factory=TensorVerdict)
    samples: tuple[Tensors, Tensors] = field(default_factory=lambda: (Tensors(), Tensors()))
    others: tuple[Run, ...] = ()  # the runs of the base that measured its noise
    parted: tuple[int, ...] = ()  # the steps at which some of those parted from it
    in_float32: bool = False  # The steps after the first were judged with autocast off.

    def step_of(self, optimizer_step: int) -> int:
        return self.base.step_of(FINGERPRINT, optimizer_step + 1)

    @property
    def first_step(self) -> int:
        """Of a difference. Only `changed` and `unrepeatable` have one."""
        causes = [self.step_of(cause.step) for cause in self.tensors.causes[:1]]
        return min([*causes, *(gap.step for gap in self.beyond[:1])])


def examine(question: Question, runs: Runs) -> Examined:
    """Compares the plain runs, a control's runs or replayed runs, as `runs` is set."""
    examined = _confirmed(question, runs)
    is_blurred = examined.finding == "rounding" and examined.tensors.tipped_resolution
    if is_blurred and is_under_autocast(examined.samples[0]):
        with suppress(SideFailed):  # It may need 16 bits, or lack the memory for 32.
            return _sharpened(question, replace(runs, in_float32=True), examined)
    return examined


def _sharpened(question: Question, runs: Runs, blurred: Examined) -> Examined:
    """In 16 bits, a clipped ratio that tips over can hide a bug. In 32 it seldom tips."""
    if is_under_autocast(runs.need(BASE)[0].tensors):
        return blurred  # Something other than autocast sets its precision.
    fine = _confirmed(question, runs)
    if fine.finding in ("identical", "rounding") and not fine.tensors.tipped_resolution:
        return replace(blurred, in_float32=fine.flip_at is None)
    # A side with a cast of its own differs from the first step on, and may do so harmlessly.
    if fine.finding == "changed" and any(cause.step for cause in fine.tensors.causes[:1]):
        return replace(fine, in_float32=True)
    return blurred


def _confirmed(question: Question, runs: Runs) -> Examined:
    examiner = _Examiner(runs, question)
    examined = examiner.examine()
    if examined.finding != "changed" or not question.confirms:
        return examined
    # A difference is confirmed before it is red: by a base from this call, and a second head.
    bases = map(runs.made, (BASE, _AGAIN, *examined.others))
    if not any(trace and not trace.is_cached for trace in bases):
        runs.need_fresh(_AGAIN)
    follows = bool(examined.samples[0].draws) and examiner.can_follow
    second = replace(examiner, head=Run("head", repeat=1, follows=follows))
    is_alike = not examined.base.probed and not second.astray(HEAD, second.head)
    if is_alike or (cleared := second.examine()).finding == "changed":
        return examined
    third = replace(second, head=replace(second.head, repeat=2)).examine()
    return examined if third.finding == "changed" else cleared


_AGAIN = Run("base", repeat=1)


@dataclass
class _Examiner:
    runs: Runs
    question: Question
    base: Run = BASE
    head: Run = HEAD
    noise: tuple[str, ...] = ()
    steady: frozenset[str] = frozenset()  # named like readings of the machine, but they repeat

    def examine(self) -> Examined:
        base, head = self.runs.need(self.base, self.head)
        doubtful = doubtful_names(base.history, head.history, self._checked)
        samples = self._tensors(self.base), self._tensors(self.head)
        if forward.could_follow(*samples):
            self.head = replace(self.head, follows=True)
        examined = self._weigh(())
        if examined.finding != "changed" and not doubtful:
            return examined
        nudged: list[Run] = []
        while all(samples) and examined.finding == "changed" and len(nudged) < MAX_NUDGES:
            # A nudged run has the base's own noise in it too, so it doubles as a repeat.
            run = Run("base", nudge=len(nudged) + 1)
            if self.runs.attempt(run)[0].fault:
                break
            examined = self._weigh(nudged := [*nudged, run])
            causes = examined.tensors.causes
            if not causes or self._may_be_chance(examined):
                break
            if any(cause.is_certain for cause in causes if cause.step == causes[0].step):
                break
        is_repeated = self.runs.made(replace(self.base, repeat=self.base.repeat + 1))
        if doubtful or is_repeated or not nudged or not self._is_settled(examined):
            return self._with_a_repeat(nudged, doubtful)
        return examined

    @property
    def can_follow(self) -> bool:
        samples = self._tensors(self.base), self._tensors(self.head)
        return self.head.follows or forward.drew_alike(*samples)

    def _is_settled(self, examined: Examined) -> bool:
        """A logged figure that moved first may be a reading of the machine. A repeat tells."""
        if examined.finding != "changed":
            return True
        causes = examined.tensors.causes
        if not causes or self._may_be_chance(examined):
            return False
        earlier = (gap for gap in examined.beyond if gap.step < examined.step_of(causes[0].step))
        return all(stage_of(gap.metric) for gap in earlier)

    def _with_a_repeat(self, nudged: list[Run], doubtful: Sequence[str]) -> Examined:
        again = replace(self.base, repeat=self.base.repeat + 1)
        base, repeat = self.runs.need(self.base, again)
        self.steady = frozenset(m for m in doubtful if base.history[m] == repeat.history.get(m))
        self.noise = ()
        pair = self._measured(self.base), self._measured(again)
        self.noise = tuple(findings.machine_noise(*pair, self._checked))
        astray = self.astray(self.base, again)
        is_stale = astray or (gaps_between(*pair) and not nudged)
        if base.is_cached and not repeat.is_cached and is_stale:
            self.runs.need_fresh(self.base)  # Something that no key covers may have changed since.
        if (examined := self._weigh(())).finding != "changed":
            return examined
        if not astray:
            examined = self._weigh([*nudged, again])
            is_changed = examined.finding == "changed"
            if is_changed and self._may_be_chance(examined) and self._is_chance(examined):
                rest = self._weigh(examined.others, until=examined.first_step)
                return replace(
                    rest, flip_at=examined.first_step if rest.finding != "changed" else None
                )
            return examined
        third = replace(again, repeat=again.repeat + 1)
        if (
            self.base == BASE
            and not self.astray(again, self.head)
            and not self.astray(again, third)
        ):
            return replace(self, base=again).examine()
        return self._what_repeats([*nudged, again], astray)

    def astray(self, one: Run, other: Run) -> list[Gap]:
        """The gaps from where two runs that should train alike part. None if they never do."""
        first, second = self._measured(one), self._measured(other)
        if not findings.weights_moved(first, second):
            return Envelope(first, guessed=True).exceeded_by(first, second)
        step = replace(self, base=one, head=other)._parts_at(other)
        return [gap for gap in gaps_between(first, second) if step is not None and gap.step >= step]

    @property
    def _checked(self) -> frozenset[str]:
        return self.question.checked | self.question.checked_on_base

    def _measured(self, run: Run) -> Measurements:
        (trace,) = self.runs.need(run)
        measured = measurements_of(trace, self.question.ignore, self._checked, self.steady)
        return without(measured, self.noise)

    def _tensors(self, run: Run) -> Tensors:
        return tensors_of(self.runs.need(run)[0], self.question.ignore)

    def _parts_at(self, other: Run) -> int | None:
        """The step from which a run that should train as the base does has other samples."""
        base, samples = self._measured(self.base), self._tensors(self.base)
        steps = [self._samples_jump(other)]
        if samples and (head := self._tensors(self.head)):
            at = parts_at(samples, head, self._tensors(other))
            is_compared = at is not None and at < len(base.series.get(FINGERPRINT, ()))
            steps.append(
                base.step_of(FINGERPRINT, at + 1) if at is not None and is_compared else None
            )
        return min((step for step in steps if step is not None), default=None)

    def _samples_jump(self, other: Run) -> int | None:
        samples = self._tensors(self.base)
        if forward.drew_alike(samples, self._tensors(other)):
            return None
        gaps = gaps_between(self._measured(self.base), self._measured(other))
        return first_jump(gaps, forward.coarsest_unit(samples) or 0)

    def _weigh(
        self, others: Sequence[Run], until: int | None = None, sides: tuple[Run, Run] | None = None
    ) -> Examined:
        """The sides against the noise in these runs of the base, in the steps before `until`."""
        sides = sides or (self.base, self.head)
        own, parted = self._measured(self.base), {run: self._parts_at(run) for run in others}
        base, head = map(self._measured, sides)
        samples, verdict = (self._tensors(sides[0]), self._tensors(sides[1])), TensorVerdict()

        def optimizer_steps(before: int | None) -> int:
            points = base.series.get(FINGERPRINT, ())
            return sum(before is None or base.step_of(FINGERPRINT, at) < before for at in points)

        if all(samples):
            # Noise is a distance from the base, so it says nothing of a base at another seed.
            usable = others if sides[0] == self.base else ()
            noise = {self._tensors(run): optimizer_steps(parted[run]) for run in usable}
            verdict = weigh(*samples, noise, optimizer_steps(until))
        rounded = [
            [gap for gap in gaps_between(own, self._measured(run)) if end is None or gap.step < end]
            for run, end in parted.items()
        ]
        guessed = bool(others) and not any(run.nudge for run in others)
        envelope = Envelope(
            own, [gaps for gaps in rounded if gaps], guessed, verdict.unit, verdict.forward_differs
        )
        tipped = [base.step_of(FINGERPRINT, step + 1) for step in verdict.tipped_steps]
        beyond = findings.departures(envelope, base, head, tipped)
        beyond = [gap for gap in beyond if until is None or gap.step < until]
        finding: Finding = (
            "rounding"
            if gaps_between(base, head) or (sides[1].follows and not sides[1].repeat)
            else "identical"
        )
        ends = tuple(step for step in parted.values() if step is not None)
        return Examined(
            "changed" if beyond or verdict.causes else finding,
            base,
            head,
            envelope,
            beyond,
            None,
            self.noise,
            sides,
            verdict,
            samples,
            tuple(others),
            ends,
        )

    def _may_be_chance(self, examined: Examined) -> bool:
        """Whether rounding came first, and may then have changed what was sampled."""
        step, tensors = examined.first_step, examined.tensors
        if any(parted <= step for parted in examined.parted):
            return True
        if forward.drew_alike(*examined.samples) or not findings.is_sampled(examined.base):
            return False
        gaps = gaps_between(examined.base, examined.head)
        if not gaps or (
            gaps[0].step >= step and not (tensors.sampler_rounded and self.question.can_replay)
        ):
            return False
        first = [gap for gap in examined.beyond if gap.step == step]
        stage: Stage | None = findings.earliest_stage(first) if first else None
        if f"{STAGE_CHECKSUM}rollout" in examined.base.series:
            return stage == "rollout"
        if findings.weights_moved(examined.base, examined.head) is False or stage == "data":
            return False
        if examined.samples[0].tokens:
            other_tokens = tensors.other_tokens_at
            steps = (
                first_jump(gaps, tensors.unit or 0),
                None if other_tokens is None else examined.step_of(other_tokens),
            )
            return any(at is not None and at <= step for at in steps)
        return stage != "update" and all(cause.needs_samples for cause in tensors.causes[:1])

    def _is_chance(self, examined: Examined) -> bool:
        """A flipped token comes by chance. A bug that waits for a step comes at any seed."""
        step = examined.first_step
        if any(parted <= step for parted in examined.parted):
            return True
        if gaps_between(examined.base, examined.head)[0].step >= step:
            return True  # The very first samples differ, so only a replay can tell.
        flips_are_rare = not (examined.envelope.guessed or examined.parted)
        for seed in range(1, FURTHER_SEEDS + 1):
            pair = Run("base", seed=seed), Run("head", seed=seed)
            self.runs.need(*pair)
            if examined.base.probed:
                at = replace(self, base=pair[0], head=pair[1])._parts_at(pair[1])
                if at is None and moves_as_far(examined.tensors, *map(self._tensors, pair)):
                    at = step
            else:
                again = self._weigh(examined.others, sides=pair)
                at = again.first_step if again.finding == "changed" else None
            if at is None or not (flips_are_rare or at == step):
                return True
        return False

    def _what_repeats(self, others: list[Run], astray: list[Gap]) -> Examined:
        """Judges the steps before the base goes astray, and what never does."""
        early = self._weigh(others, until=astray[0].step)
        unrepeatable = replace(
            early,
            finding="unrepeatable",
            beyond=astray,
            tensors=replace(early.tensors, causes=(), shifts=()),
        )
        if early.tensors.causes and not self._is_flip(early):
            return early
        base, head, envelope = early.base, early.head, early.envelope
        if not findings.departures(envelope, _repeating(base, astray), head):
            return unrepeatable
        # Two runs may agree by luck for a while, so each side must show once more what repeats.
        third, head_again = Run("base", repeat=2), replace(self.head, repeat=1)
        self.runs.need(third, head_again)
        astray = astray + self.astray(self.base, third) + self.astray(self.head, head_again)
        steady = _repeating(base, sorted(astray, key=lambda gap: gap.step))
        beyond = findings.departures(envelope, steady, head)
        changed = replace(unrepeatable, finding="changed", beyond=beyond)
        return changed if beyond and not self._is_flip(changed) else unrepeatable

    def _is_flip(self, examined: Examined) -> bool:
        """For a base that parts from itself, in what came before that or is not touched by it."""
        is_of_optimizer = examined.tensors.causes and not examined.tensors.causes[0].needs_samples
        return not is_of_optimizer and self._may_be_chance(replace(examined, parted=()))


def _repeating(base: Measurements, astray: list[Gap]) -> Measurements:
    wandering = {gap.metric for gap in astray}
    # A metric with few values, such as a count, may repeat by luck.
    steady = {
        metric: points
        for metric, points in base.series.items()
        if metric not in wandering | base.hashes
        if is_learning_rate(metric) or len(set(points.values())) > max(2, len(points) / 2)
    }
    return replace(base, series={**up_to(base, astray[0].step - 1).series, **steady})
