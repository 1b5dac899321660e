"""The site in Chromium, opened from disk."""

import math
from datetime import timedelta

import pytest

from check_metrics import History
from check_metrics.judge import Judge
from check_metrics.schedule import Schedule
from harness.reports.pages import write_report
from harness.runs.curves.marks import sketch_of

MARKUP = "</script><b>reward</b>&amp;"


@pytest.fixture
def site(nights, project):
    """A recipe that went red, and a branch, with markup wherever a user's text can go."""
    judge = Judge(Schedule(20), [History({MARKUP: nights.curve(0.9)}) for _ in range(5)])
    checks = [f"mean(data[{MARKUP!r}], last=5) > 0.8"]
    for night, level, branch in ((0, 0.9, "main"), (1, 0.5, "main"), (1, 0.9, MARKUP)):
        filtered = nights.curve(0.4) | {3: math.nan}
        history = History({MARKUP: nights.curve(level), f"{MARKUP}_filtered": filtered})
        sketch = sketch_of(history, judge, judge.verdict([history], checks).checks)
        texts = {"log_tail": [MARKUP * 9], "packages": {MARKUP: str(night)}, "branch": branch}
        last = nights.add(MARKUP * 4, night, history=history, checks=checks, sketch=sketch, **texts)
    write_report(nights.store, project / "site", 90)
    return (project / "site" / "index.html").as_uri(), last.started


def fits_and_has_no_markup(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth") and not (
        page.locator("b", has_text="reward").count()
    )


def test_from_the_first_screen_to_a_runs_plot(page, site):
    page.goto(site[0])
    link = page.locator("#new li a")
    assert link.inner_text() == MARKUP * 4
    assert link.bounding_box()["y"] < page.viewport_size["height"]
    assert fits_and_has_no_markup(page)

    link.click()
    page.wait_for_selector(".legendtext")
    assert page.locator(".legendtext").all_text_contents() == [
        "baseline, 5 runs",
        "last green",
        MARKUP,
        f"{MARKUP}_filtered",
        "checked value",
        "threshold 0.8",
        "NaN or infinite",
        "checked window",
    ]
    plot = page.locator(".plot")
    traces = {trace["name"]: trace for trace in plot.evaluate("plot => plot.data")}
    threshold, green = traces["threshold 0.8"], traces["last green"]
    assert (threshold["x"], threshold["y"]) == ([16, 20, None], [0.8, 0.8, None])
    assert green["x"] == list(range(1, 21))
    assert green["y"][-1] == pytest.approx(0.9, abs=0.05)
    assert traces["NaN or infinite"]["x"] == [3]
    assert page.locator("pre").inner_text() == MARKUP * 9
    assert fits_and_has_no_markup(page)

    light = plot.evaluate("plot => plot.layout.paper_bgcolor")
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector(".main-svg[style*='rgb(25, 30, 36)']")
    assert plot.evaluate("plot => plot.layout.paper_bgcolor") != light


def test_the_pages_of_a_branch_and_a_recipe(page, site):
    page.goto(site[0])
    page.click("#branches a")
    assert page.locator("h1").inner_text() == f"{MARKUP} against main"
    assert fits_and_has_no_markup(page)

    page.go_back()
    page.click(".grid tbody th a")
    page.wait_for_selector(".legendtext")
    legend = page.locator(".plot").first.locator(".legendtext").all_text_contents()
    assert legend == ["threshold", "pass", "fail"]
    assert fits_and_has_no_markup(page)


def test_drift_leads_from_the_first_page_to_its_plot(page, nights, project):
    for night in range(16):
        history = {"reward": nights.curve(0.95 if night < 10 else 0.85)}
        nights.add(MARKUP * 4, night, history=history, packages={MARKUP: str(night)})
    write_report(nights.store, project / "site", 1)
    page.goto((project / "site" / "index.html").as_uri())
    assert fits_and_has_no_markup(page)
    page.click("#drift a")
    page.wait_for_selector(".legendtext")
    legend = page.locator(".plot").first.locator(".legendtext").all_text_contents()
    assert legend == ["threshold", "pass", "step", "where it began"]
    assert fits_and_has_no_markup(page)


def test_a_page_that_was_not_built_again_says_that_it_is_old(page, site):
    address, started = site
    for hours, is_old in ((9, False), (72, True)):
        page.clock.set_fixed_time(started + timedelta(hours=hours))
        page.goto(address)
        assert page.locator("#stale").is_visible() == is_old
    assert "3 days ago" in page.locator("#stale").inner_text()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_text_colour_has_enough_contrast(page, site, scheme):
    def luminance(name):
        code = page.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{name}')")
        channels = (channel / 255 for channel in bytes.fromhex(code.strip("# ")))
        red, green, blue = (
            c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels
        )
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05

    page.emulate_media(color_scheme=scheme)
    page.goto(site[0])
    assert (luminance("page") < 0.5) == (scheme == "dark")
    inks = ("text", "muted", "link", "pass", "cleared", "fail", "suspect", "incomplete", "infra")
    for ink in map(luminance, inks):
        for paper in map(luminance, ("page", "card")):
            assert max(ink, paper) / min(ink, paper) >= 4.5  # WCAG's level AA


def test_the_filter_keeps_the_drift_of_the_recipes_that_it_finds(page, nights, project):
    for night in range(16):
        nights.add("sagging", night, history={"reward": nights.curve(0.95 - 0.1 * (night > 9))})
    nights.add("other", 15)
    write_report(nights.store, project / "site", 1)
    page.goto((project / "site" / "index.html").as_uri())
    for words, sections in (("sag", ["drift", "grid"]), ("oth", ["grid"])):
        page.fill("#filter", words)
        assert page.locator("section:visible").evaluate_all("s => s.map(x => x.id)") == sections
    page.fill("#filter", "")
    assert page.locator("#spending").is_visible()


def test_the_grids_focus_stays_in_sight_under_its_date_and_beside_its_name(page, nights, project):
    for night in range(12):
        nights.add("a", night)
    for number in range(30):
        nights.add(f"b{number}", 11)
    write_report(nights.store, project / "site", 90)
    page.goto((project / "site" / "index.html").as_uri())
    assert page.locator("#grid .hint").is_visible()
    page.focus("#filter")
    page.keyboard.press("Tab")
    all_in_sight = """() => {
        const cell = document.activeElement.closest("td, th");
        const date = cell.closest("table").tHead.rows[0].cells[cell.cellIndex];
        return [document.activeElement, cell.parentElement.cells[0], date].every((element) => {
            const { x, y, width, height } = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        });
    }"""
    for key, count in (("Right", 12), ("Left", 9), ("Left", 2), ("Down", 30), ("Up", 28)):
        for _ in range(count):
            page.keyboard.press(f"Arrow{key}")
        assert page.evaluate(all_in_sight), key
