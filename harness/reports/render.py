"""The templates, and how values are spelt in them. Everything is escaped."""

import math
import re
import shutil
from datetime import UTC, date, datetime
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup, escape
from pydantic_core import to_json

from check_metrics.english import counted
from harness.durations import format_duration
from harness.reports.comparison_wording import headline
from harness.reports.output import Output, page_name
from harness.reports.triage import HEADINGS, is_infrastructure
from harness.runs.record import RunRecord


class Sign(NamedTuple):
    """How a verdict is shown. Each has a glyph of its own, so that none relies on colour."""

    style: str
    glyph: str
    word: str


SIGNS = {
    sign.style: sign
    for sign in (
        Sign("pass", "✓", "pass"),
        Sign("cleared", "↻", "cleared by reruns"),
        Sign("fail", "✕", "fail"),
        Sign("suspect", "~", "suspect"),
        Sign("incomplete", "?", "incomplete"),
        Sign("infra", "!", "infrastructure"),
        Sign("none", "·", "no run"),
    )
}


def sign_of(record: RunRecord) -> Sign:
    if record.status == "pass" and record.judged_with:
        return SIGNS["cleared"]
    return SIGNS["infra" if is_infrastructure(record) else record.status]


def render(template: str, **values: object) -> str:
    return _template(template).render(values)


def as_script(value: object) -> Markup:
    """JSON that cannot end the script element that holds it."""
    return Markup(to_json(value).decode().replace("<", "\\u003c"))


def write_assets(output: Output) -> None:
    for asset in (files("harness.reports") / "assets").iterdir():
        output.write(f"assets/{asset.name}", asset.read_text(encoding="utf-8"))
    # The file that plotly.offline.get_plotlyjs() reads. Importing plotly would take longer.
    plotly = find_spec("plotly")
    assert plotly and plotly.origin
    script = Path(plotly.origin).with_name("package_data") / "plotly.min.js"
    shutil.copyfile(script, output.folder / "assets" / script.name)


@cache
def _template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"SIGNS": SIGNS, "HEADINGS": HEADINGS}
    environment.filters |= {
        "sign": sign_of,
        "badge": _badge,
        "commit": lambda run: _commit(run.commit, bool(run.edits)),
        "script": as_script,
        "with_code": _with_code,
        "apply": lambda value, function: function(value),
        "headline": headline,
        "page": cache(page_name),
        "number": lambda value: "-" if value is None else f"{value:.5g}",
        "margin": lambda value: "-" if value is None else f"{value:+.3g}",
        "hours": lambda hours: f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}",
        "duration": lambda seconds: format_duration(seconds) if 0 < seconds < math.inf else "-",
        "counted": counted,
        "day": day,
        "moment": _moment,
    }
    return environment


# These two are filters and not macros, which are slow to call many times a page.
@cache
def _badge(sign: Sign) -> Markup:
    tag = '<span class="sign {0}" role="img" aria-label="{2}" title="{2}">{1}</span>'
    return Markup(tag).format(*sign)


@cache
def _commit(commit: str | None, is_edited: bool) -> Markup:
    if not commit:
        return Markup("no commit")
    return Markup("<code>{}</code>{}").format(commit[:9], " with edits" * is_edited)


def _with_code(sentence: str) -> Markup:
    """Names in backticks are set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def day(night: date) -> str:
    return f"{night:%a} {night.day} {night:%b}"


def _moment(moment: datetime) -> str:
    return f"{moment.astimezone(UTC).isoformat(' ')[:16]} UTC"
