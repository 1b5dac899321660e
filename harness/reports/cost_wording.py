"""What a comparison found of time, memory and packages, in words."""

from collections.abc import Iterator

from check_metrics.english import counted, some
from harness.runs.comparison import Comparison, PackageDifference
from harness.runs.usage import Ratio

COST_HEADINGS = ("Cost", "Base", "Head", "Ratio", "90% interval", "Outcome")
PACKAGE_HEADINGS = ("Package", "Base", "Head", "Blamed")
_NAMES = {
    "step_time": "step time",
    "peak_memory": "peak memory",
    "memory_growth": "memory growth a step",
    "peak_gpu_memory": "peak GPU memory",
    "gpu_memory_growth": "GPU memory growth a step",
}
_OUTCOMES = {
    "pass": "within the margin",
    "fail": "worse",
    "gain": "better",
    "noisy": "too noisy to tell",
    "unconfirmed": "not confirmed",
}


def cost_rows(comparison: Comparison) -> Iterator[list[str]]:
    for name, one in comparison.cost.measured().items():
        interval = f"{one.low:.2f} to {one.high:.2f}" if one.low < one.high else "-"
        amounts, least = [amount(name, one.base), amount(name, one.head)], amount(name, one.least)
        if min(one.base, one.head) < one.least < max(one.base, one.head) and least not in amounts:
            amounts[one.head < one.base] += f", counted as {least}"
        yield [_NAMES[name], *amounts, f"{one.ratio:.2f}", interval, _OUTCOMES[one.status]]


def cost_headline(comparison: Comparison) -> str:
    """What follows the finding, if the head costs more or less."""
    said = [
        f"{_NAMES[name]} {'rose' if one.status == 'fail' else 'fell'} {_change(name, one)}"
        for name, one in comparison.cost.measured().items()
        if one.status in ("fail", "gain")
    ]
    return "".join(f"; {part}" for part in said)


def cost_remarks(comparison: Comparison) -> Iterator[str]:
    for name, one in comparison.cost.measured().items():
        # A change that fails on its numbers gets no fresh runs, so the noise is beside the point.
        if one.status == "noisy" and (one.pairs or comparison.status != "fail"):
            runs = f", after {counted(one.pairs, 'pair')} of fresh runs" * bool(one.pairs)
            yield (
                f"This machine is too noisy to tell the {_NAMES[name]}: the head's is "
                f"{one.low:.2f} to {one.high:.2f} times the base's{runs}."
            )


def amount(name: str, value: float) -> str:
    if name == "step_time":
        if value < 1:
            return f"{value * 1e3:.0f} ms"
        return f"{value:.3g} s" if value < 1000 else f"{value:.0f} s"
    return f"{value / 1e9:.3g} GB" if value >= 1e9 else f"{value / 1e6:.0f} MB"


def package_rows(comparison: Comparison) -> Iterator[list[str]]:
    """Those that are blamed come first."""
    for one in sorted(comparison.packages, key=lambda one: not one.blamed):
        yield [one.name, one.base or "-", one.head or "-", "yes" * one.blamed]


def package_remarks(comparison: Comparison) -> Iterator[str]:
    if not comparison.packages:
        return
    blamed = some([bump(one) for one in comparison.packages if one.blamed])
    match comparison.to_blame:
        case "packages" if blamed:
            yield f"To blame: {blamed}."
        case "both":
            yield f"To blame: both the code and {blamed}."
        case "code":
            yield "To blame: the code. The packages that differ change nothing."
        case _:
            yield f"Packages that differ: {some([bump(one) for one in comparison.packages])}."


def bump(package: PackageDifference) -> str:
    if package.base and package.head:
        return f"{package.name} {package.base} to {package.head}"
    return f"{package.name} {package.base or package.head} {'removed' if package.base else 'added'}"


def _change(name: str, one: Ratio) -> str:
    return f"from {amount(name, one.base)} to {amount(name, one.head)}"
