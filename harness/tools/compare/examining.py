"""From two short runs to a finding. It asks for further runs only when the last ones call for them.

the same bit for bit                        identical
apart by no more than the last digit        rounding
the base again: it differs from itself      unrepeatable, unless what does repeat has changed
the base nudged: that moves it as far       rounding
rounding, and then a jump in the samples    rounding up to there, unless other seeds jump too
anything else                               changed
"""

from dataclasses import dataclass, field, replace

from check_metrics.names import is_learning_rate
from check_metrics.rounding import Envelope, Gap, Trace, gaps_between
from harness.judge import findings
from harness.judge.traces import up_to, without
from harness.runs.comparison import Finding
from harness.runs.probing import ProbeSettings
from harness.tools.compare.orders import MAIN, Flow, Order, Planner, Ran, required

MAX_NUDGES = 3
FURTHER_SEEDS = 2
# No further nudge would stretch the envelope by this factor.
_FAR_BEYOND = 30


@dataclass
class Examined:
    finding: Finding
    base: Trace
    head: Trace
    envelope: Envelope
    # For `changed`, what rounding does not explain. For `unrepeatable`, the base against itself.
    beyond: list[Gap] = field(default_factory=list)
    flip_at: int | None = None  # from this step on, the samples differ by rounding
    noise: list[str] = field(default_factory=list)  # left out, as readings of the machine


@dataclass
class Examiner:
    """Compares one part of the two sides' runs: the main one, or a control."""

    bases: Planner
    heads: Planner
    seed: int
    base: Ran  # It is replaced if it was kept, and turns out to be stale.
    head: Ran
    checked: list[str]
    ignore: list[str]
    part: str = MAIN
    noise: list[str] = field(default_factory=list)

    def examine(self) -> Flow[Examined]:
        if settled := self._at_a_glance():
            return settled
        again = yield from self._base_again()
        if self.base.was_kept and gaps_between(self._trace(self.base), self._trace(again)):
            # The data or the packages may have changed since. Two fresh runs will tell.
            third = yield from self._base_again()
            self.base, again = third, again
        self.noise = findings.machine_noise(
            self._trace(self.base), self._trace(again), self.checked
        )
        if settled := self._at_a_glance():
            return settled
        base, repeat = self._trace(self.base), self._trace(again)
        if astray := Envelope(base, guessed=True).exceeded_by(base, repeat):
            return (yield from self._what_repeats(repeat, astray))
        return (yield from self.examine_repeatable(repeat))

    def examine_repeatable(self, repeat: Trace | None = None) -> Flow[Examined]:
        """For a base that is known to repeat, to within rounding. `repeat` is its second run."""
        base, head = self._trace(self.base), self._trace(self.head)
        examined = yield from self._against_nudges(base, head, repeat or base)
        if examined.beyond and findings.may_be_a_flip(
            examined.envelope, base, head, examined.beyond
        ):
            is_chance = yield from self._is_chance(examined)
            if is_chance:
                return replace(
                    examined, finding="rounding", beyond=[], flip_at=examined.beyond[0].step
                )
        return examined

    def _trace(self, ran: Ran) -> Trace:
        return without(ran.trace(self.part, self.ignore), self.noise)

    def _at_a_glance(self) -> Examined | None:
        base, head = self._trace(self.base), self._trace(self.head)
        envelope = Envelope(base)
        if envelope.exceeded_by(base, head):
            return None
        finding: Finding = "rounding" if gaps_between(base, head) else "identical"
        return Examined(finding, base, head, envelope, noise=self.noise)

    def _base_again(self) -> Flow[Ran]:
        # In place of a kept run only, since the nudged runs that belong with that go stale too.
        key = self.base.order.key if self.base.was_kept and self._has_same_parts else None
        order = self.bases.short(self.seed, self._base_probe, self.part != MAIN)
        (ran,) = yield [Order(order.plan, key, reuse=False)]
        return required(ran, "base, run again,")

    @property
    def _has_same_parts(self) -> bool:
        return bool(self.base.plan.controls) == (self.part != MAIN)

    @property
    def _base_probe(self) -> ProbeSettings:
        assert self.base.plan.observing is not None
        return self.base.plan.observing.probe

    def _against_nudges(self, base: Trace, head: Trace, repeat: Trace) -> Flow[Examined]:
        rounded = [gaps for gaps in [gaps_between(base, repeat)] if gaps]
        envelope = Envelope(base, rounded, guessed=True)
        beyond = findings.departures(envelope, base, head)
        for nudge in range(1, MAX_NUDGES + 1) if base.probed else ():
            probe = ProbeSettings(nudge=nudge)
            (ran,) = yield [self.bases.short(self.seed, probe, self.part != MAIN, after=self.base)]
            if ran.fault or not (gaps := gaps_between(base, self._trace(ran))):
                break
            envelope = Envelope(base, rounded := [*rounded, gaps])
            beyond = findings.departures(envelope, base, head)
            if not beyond or _is_far_beyond(envelope, base, head, beyond):
                break
        return Examined(
            "changed" if beyond else "rounding", base, head, envelope, beyond, None, self.noise
        )

    def _is_chance(self, examined: Examined) -> Flow[bool]:
        """A flipped token comes by chance. A bug that waits for a step comes at any seed."""
        envelope, step = examined.envelope, examined.beyond[0].step
        age = step - gaps_between(examined.base, examined.head)[0].step
        if any(lasted <= age for lasted in envelope.jump_ages):
            return True
        flips_are_rare = not (envelope.guessed or envelope.jump_ages)
        for further in range(1, FURTHER_SEEDS + 1):
            seed, controls = further_seed(self.seed, further), self.part != MAIN
            base, head = yield [
                self.bases.short(seed, ProbeSettings(), controls, after=self.base),
                replace(self.heads.short(seed, ProbeSettings(), controls), key=None),
            ]
            traces = self._trace(required(base, "base")), self._trace(required(head, "head"))
            beyond = findings.departures(envelope, *traces)
            if not beyond or not (flips_are_rare or beyond[0].step == step):
                return True
        return False

    def _what_repeats(self, repeat: Trace, astray: list[Gap]) -> Flow[Examined]:
        """Judges the steps before the base goes astray, and the metrics that never do."""
        base, head = self._trace(self.base), self._trace(self.head)
        guess = Envelope(base, guessed=True)
        unrepeatable = Examined("unrepeatable", base, head, guess, astray, None, self.noise)
        if not guess.exceeded_by(_repeating(base, astray), head):
            return unrepeatable
        # Two runs may agree by luck for a while, so each side must show once more what repeats.
        controls = self.part != MAIN
        plans = (
            one.short(self.seed, ProbeSettings(), controls).plan for one in (self.bases, self.heads)
        )
        third, head_again = yield [Order(plan) for plan in plans]
        astray = astray + guess.exceeded_by(base, self._trace(required(third, "base")))
        astray += guess.exceeded_by(head, self._trace(required(head_again, "head")))
        steady = _repeating(base, sorted(astray, key=lambda gap: gap.step))
        if not guess.exceeded_by(steady, head):
            return unrepeatable
        examined = yield from self._against_nudges(steady, head, repeat)
        is_sure = examined.beyond and not findings.may_be_a_flip(
            examined.envelope, steady, head, examined.beyond
        )
        return replace(examined, base=base) if is_sure else unrepeatable


def further_seed(seed: int, number: int) -> int:
    """Far apart, since trainers add a rank to their seed. Fixed, so that trying again is no use."""
    return (seed + 1009 * number) % 10**9


def _repeating(base: Trace, astray: list[Gap]) -> Trace:
    wandering = {gap.metric for gap in astray}
    # A metric with few values, such as a count, may repeat by luck.
    steady = {
        metric: points
        for metric, points in base.series.items()
        if metric not in wandering | base.hashes | base.norms.keys()
        if is_learning_rate(metric) or len(set(points.values())) > max(2, len(points) / 2)
    }
    return replace(base, series={**up_to(base, astray[0].step - 1).series, **steady})


def _is_far_beyond(envelope: Envelope, base: Trace, head: Trace, beyond: list[Gap]) -> bool:
    first, began = beyond[0].step, gaps_between(base, head)[0].step
    if any(lasted <= first - began for lasted in envelope.jump_ages):
        return False  # That nudged run ended too soon to say what rounding does by then.
    return any(
        gap.share > _FAR_BEYOND * envelope.allowed(gap.metric, first - began)
        for gap in beyond
        if gap.step == first
    )
