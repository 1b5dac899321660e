"""Whether the numbers of two sides agree. Further runs are asked for only when they can help.

the same bit for bit                        identical
apart by no more than the last digit        rounding
the base again: it differs from itself      unrepeatable, unless what does repeat has changed
the base nudged: that moves it as far       rounding
rounding, and then a jump in the samples    rounding up to there, unless other seeds jump too
the head again, twice: now it agrees        as those runs say, since the first was odd
anything else                               changed
"""

from dataclasses import dataclass, field, replace

from check_metrics.names import is_learning_rate
from check_metrics.rounding import Envelope, Gap, Measurements, gaps_between
from harness.judge import findings
from harness.judge.asking import BASE, HEAD, Question, Run, Runs
from harness.judge.measurements import doubtful_names, measurements_of, up_to, without
from harness.runs.comparison import Finding
from harness.runs.trace import Trace

MAX_NUDGES = 3
FURTHER_SEEDS = 2
# No further nudge would stretch the envelope by this factor.
_FAR_BEYOND = 30


@dataclass
class Examined:
    finding: Finding
    base: Measurements
    head: Measurements
    envelope: Envelope
    # For `changed`, what rounding does not explain. For `unrepeatable`, the base against itself.
    beyond: list[Gap] = field(default_factory=list)
    flip_at: int | None = None  # from this step on, the samples differ by rounding
    noise: tuple[str, ...] = ()  # left out, as readings of the machine
    runs: tuple[Run, Run] = (BASE, HEAD)  # A repeat stands in for a first run that was odd.


def examine(question: Question, runs: Runs) -> Examined:
    """Compares the plain runs, a control's runs or replayed runs, as `runs` is set."""
    examiner = _Examiner(runs, question)
    examined = examiner.examine()
    if examined.finding != "changed" or not question.confirms:
        return examined
    # A difference is confirmed before it is red: by a base from this call, and a second head.
    if not any(trace and not trace.is_cached for trace in map(runs.made, _BASE_RUNS)):
        runs.need_fresh(BASE)
    second = replace(examiner, head=Run("head", repeat=1))
    if second.agrees(HEAD, second.head) or (cleared := second.examine()).finding == "changed":
        return examined
    third = replace(examiner, head=Run("head", repeat=2)).examine()
    return examined if third.finding == "changed" else cleared


_BASE_RUNS = (BASE, Run("base", repeat=1))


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
        if not doubtful and (settled := self._at_a_glance()):
            return settled
        again = replace(self.base, repeat=self.base.repeat + 1)
        (repeat,) = self.runs.need(again)
        self.steady = frozenset(m for m in doubtful if base.history[m] == repeat.history.get(m))
        self.noise = ()
        pair = self._measured(self.base), self._measured(again)
        if base.is_cached and not repeat.is_cached and gaps_between(*pair):
            self.runs.need_fresh(self.base)  # Something that no key covers may have changed since.
        self.noise = tuple(findings.machine_noise(*pair, self._checked))
        if settled := self._at_a_glance():
            return settled
        first, second = self._measured(self.base), self._measured(again)
        if not (astray := Envelope(first, guessed=True).exceeded_by(first, second)):
            return self._against_rounding(second)
        third = replace(again, repeat=again.repeat + 1)
        if self.base == BASE and self.agrees(again, self.head) and self.agrees(again, third):
            return replace(self, base=again).examine()
        return self._what_repeats(second, astray)

    def agrees(self, one: Run, other: Run) -> bool:
        first, second = self._measured(one), self._measured(other)
        return not Envelope(first, guessed=True).exceeded_by(first, second)

    @property
    def _checked(self) -> frozenset[str]:
        return self.question.checked | self.question.checked_on_base

    def _measured(self, run: Run) -> Measurements:
        return self._of(self.runs.need(run)[0])

    def _of(self, trace: Trace) -> Measurements:
        measured = measurements_of(trace, self.question.ignore, self._checked, self.steady)
        return without(measured, self.noise)

    def _examined(self, finding: Finding, envelope: Envelope, beyond: list[Gap]) -> Examined:
        base, head = self._measured(self.base), self._measured(self.head)
        runs = self.base, self.head
        return Examined(finding, base, head, envelope, beyond, None, self.noise, runs)

    def _at_a_glance(self) -> Examined | None:
        base, head = self._measured(self.base), self._measured(self.head)
        envelope = Envelope(base)
        if envelope.exceeded_by(base, head):
            return None
        return self._examined("rounding" if gaps_between(base, head) else "identical", envelope, [])

    def _against_rounding(self, repeat: Measurements) -> Examined:
        base, head = self._measured(self.base), self._measured(self.head)
        examined = self._against_nudges(base, head, repeat)
        beyond = examined.beyond
        may_be_a_flip = beyond and findings.may_be_a_flip(examined.envelope, base, head, beyond)
        if may_be_a_flip and self._is_chance(examined):
            return replace(examined, finding="rounding", beyond=[], flip_at=beyond[0].step)
        return examined

    def _against_nudges(
        self, base: Measurements, head: Measurements, repeat: Measurements
    ) -> Examined:
        rounded = [gaps for gaps in [gaps_between(base, repeat)] if gaps]
        envelope = Envelope(base, rounded, guessed=True)
        beyond = findings.departures(envelope, base, head)
        for nudge in range(1, MAX_NUDGES + 1) if base.probed else ():
            (nudged,) = self.runs.attempt(Run("base", nudge=nudge))
            if nudged.fault or not (gaps := gaps_between(base, self._of(nudged))):
                break
            envelope = Envelope(base, rounded := [*rounded, gaps])
            beyond = findings.departures(envelope, base, head)
            if not beyond or _is_far_beyond(envelope, base, head, beyond):
                break
        return self._examined("changed" if beyond else "rounding", envelope, beyond)

    def _is_chance(self, examined: Examined) -> bool:
        """A flipped token comes by chance. A bug that waits for a step comes at any seed."""
        envelope, step = examined.envelope, examined.beyond[0].step
        age = step - gaps_between(examined.base, examined.head)[0].step
        if any(lasted <= age for lasted in envelope.jump_ages):
            return True
        flips_are_rare = not (envelope.guessed or envelope.jump_ages)
        for seed in range(1, FURTHER_SEEDS + 1):
            pair = self.runs.need(Run("base", seed=seed), Run("head", seed=seed))
            beyond = findings.departures(envelope, *map(self._of, pair))
            if not beyond or not (flips_are_rare or beyond[0].step == step):
                return True
        return False

    def _what_repeats(self, repeat: Measurements, astray: list[Gap]) -> Examined:
        """Judges the steps before the base goes astray, and the metrics that never do."""
        base, head = self._measured(self.base), self._measured(self.head)
        guess = Envelope(base, guessed=True)
        unrepeatable = self._examined("unrepeatable", guess, astray)
        if not guess.exceeded_by(_repeating(base, astray), head):
            return unrepeatable
        # Two runs may agree by luck for a while, so each side must show once more what repeats.
        third, head_again = self.runs.need(Run("base", repeat=2), Run("head", repeat=1))
        astray = astray + guess.exceeded_by(base, self._of(third))
        astray += guess.exceeded_by(head, self._of(head_again))
        steady = _repeating(base, sorted(astray, key=lambda gap: gap.step))
        if not guess.exceeded_by(steady, head):
            return unrepeatable
        examined = self._against_nudges(steady, head, repeat)
        is_sure = examined.beyond and not findings.may_be_a_flip(
            examined.envelope, steady, head, examined.beyond
        )
        return examined if is_sure else unrepeatable


def _repeating(base: Measurements, astray: list[Gap]) -> Measurements:
    wandering = {gap.metric for gap in astray}
    # A metric with few values, such as a count, may repeat by luck.
    steady = {
        metric: points
        for metric, points in base.series.items()
        if metric not in wandering | base.hashes | base.norms.keys()
        if is_learning_rate(metric) or len(set(points.values())) > max(2, len(points) / 2)
    }
    return replace(base, series={**up_to(base, astray[0].step - 1).series, **steady})


def _is_far_beyond(
    envelope: Envelope, base: Measurements, head: Measurements, beyond: list[Gap]
) -> bool:
    first, began = beyond[0].step, gaps_between(base, head)[0].step
    if any(lasted <= first - began for lasted in envelope.jump_ages):
        return False  # That nudged run ended too soon to say what rounding does by then.
    return any(
        gap.share > _FAR_BEYOND * envelope.allowed(gap.metric, first - began)
        for gap in beyond
        if gap.step == first
    )
