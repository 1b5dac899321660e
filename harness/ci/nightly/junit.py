"""A night as JUnit XML: one test case for each planned recipe."""

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from check_metrics.table import plain
from harness.ci.nightly.judging import Judged
from harness.ci.nightly.plan import Plan
from harness.judge.verdicts import gating
from harness.runs.record import RunRecord

_TAGS = {"fail": "failure", "suspect": "failure", "incomplete": "error"}
_NOT_IN_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


def junit_xml(plan: Plan, judged: Sequence[Judged]) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=_text(plan.title))
    gates = {record.recipe for record in gating([one.record for one in judged])}
    for one in judged:
        record, tests = one.record, one.planned.entry.tests
        group = tests[0].id.replace(".py::", ".").replace("/", ".") if tests else plan.title
        case = SubElement(
            suite,
            "testcase",
            classname=_text(group),
            name=_text(record.recipe),
            time=f"{one.seconds:.3f}",
        )
        if record.status != "pass":
            tag = _TAGS[record.status] if record.recipe in gates else "skipped"
            message = f"{record.status}: {one.reason}"
            message += f" In quarantine: {record.quarantine}" if record.quarantine else ""
            ending = SubElement(case, tag, type=record.status, message=_text(message))
            ending.text = _text("\n".join([*_lines(record), f"Reproduce: {one.reproduce}"]))
        SubElement(case, "system-out").text = _text("\n".join(_lines(record) + record.log_tail))
    counts = Counter(child.tag for case in suite for child in case)
    suite.attrib |= {
        "tests": str(len(judged)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
        "time": f"{sum(one.seconds for one in judged):.3f}",
        "timestamp": f"{plan.made:%Y-%m-%dT%H:%M:%S}",
    }
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _lines(record: RunRecord) -> list[str]:
    return [
        f"{c.status}{' (advisory)' * c.advisory}: {c.check}: value {c.value}, margin {c.margin}. "
        f"{c.message}".strip()
        for c in record.checks
    ] + record.problems


def _text(text: str) -> str:
    return plain(text).plain.translate(_NOT_IN_XML)
