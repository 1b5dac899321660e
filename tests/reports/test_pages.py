import json
import re

import pytest

from check_metrics import History
from check_metrics.judge import Judge
from check_metrics.schedule import Schedule
from harness.reports.pages import write_report
from harness.runs.curves.sketch import Band


@pytest.fixture
def build(nights, project):
    def call(count=90):
        write_report(nights.store, project / "site", count)
        return project / "site"

    return call


def text_of(path):
    return " ".join(re.sub(r"<script.*?</script>|<[^>]+>", " ", path.read_text()).split())


def page_of(site, record):
    return site / "runs" / f"{record.id}.html"


def test_the_first_page_says_what_to_do_in_order(nights, build):
    stories = {
        "broke": "pass pass fail",
        "old": "pass crash crash",
        "unlucky": "pass pass lost",
        "absent": "pass pass -",
        "mended": "pass fail pass",
        "fine": "pass pass pass",
    }
    for recipe, story in stories.items():
        nights.story(recipe, story)
    text = text_of(build() / "index.html")
    said = [
        "4 of 6 recipes need attention",
        "reward failed its check 1 recipe ✕ broke",
        "crash 1 recipe, since Mon 2 Mar (1 day) ? old",
        "node lost 1 recipe ! unlucky",
        "· absent last ran Mon 2 Mar",
        "✓ mended was red since Mon 2 Mar",
        "broke ✕ ✓ ✓ 6",
        "absent · ✓ ✓ 4",
        "lost to infrastructure 1 15m 2 2 all 17 4h15m 34 10",
    ]
    places = [text.index(words) for words in said]
    assert places == sorted(places)


def test_a_red_run_shows_what_changed_since_green(nights, build):
    nights.add("a", 0, packages={"torch": "2.8.0", "ray": "1", "same": "1"})
    red = nights.add("a", 1, "fail", packages={"torch": "2.9.0", "same": "1"}, log_tail=["bye"])
    site = build()
    text = text_of(page_of(site, red))
    assert f"git log {'00' * 6}..{'01' * 6}" in text
    assert "Packages since ray 1 → absent torch 2.8.0 → 2.9.0 Reproduce" in text
    assert red.reproduce in text and text.endswith("bye")
    assert "torch 2.8.0 → 2.9.0" in text_of(site / "index.html")


def test_a_run_that_never_reported_removed_no_package(nights, build):
    nights.add("a", 0)
    red = nights.add("a", 1, "crash", packages={}, cause="never reported", checks=[])
    assert "Packages since Not recorded." in text_of(page_of(build(), red))


def test_a_branch_is_set_against_the_base(nights, build):
    on_both = {"a": ("pass", "fail"), "b": ("fail", "fail"), "c": ("fail", "pass")}
    for recipe, (on_main, on_branch) in on_both.items():
        nights.add(recipe, 0, on_main)
        nights.add(recipe, 0, on_branch, trigger="pr", branch="try/it")
    nights.add("a", 0, trigger="pr", branch="try/it")
    nights.add("d", 0)
    site = build()
    (page,) = (site / "branches").iterdir()
    assert "1 red here only (a) 1 red on both 1 green here only 1 not run here" in text_of(page)
    assert "2 of 4 recipes" in text_of(site / "index.html")


def test_no_link_is_dead_when_the_window_cuts_a_story_short(nights, build):
    nights.story("a", "pass fail fail fail")
    nights.story("A", "pass pass - -")
    nights.add("a", 3, "fail", trigger="pr", branch="../x", judged_with=["f" * 32])
    build()
    site = build(count=2)
    assert len(list((site / "runs").iterdir())) == 4
    assert len({page.name.lower() for page in (site / "recipes").iterdir()}) == 2
    for page in site.rglob("*.html"):
        for target in re.findall(r'(?:href|src)="(?!#|data:)([^"]+)"', page.read_text()):
            assert (page.parent / target).is_file(), (page, target)
    assert "since Mon 2 Mar" in text_of(site / "index.html")


def test_only_web_addresses_become_links(nights, build):
    record = nights.add("a", 0, links={"wandb": "https://wandb.test/r", "odd": "javascript:x()"})
    page = page_of(build(), record).read_text()
    assert 'href="https://wandb.test/r"' in page and "javascript" not in page


def test_a_run_keeps_the_band_of_its_own_night(recipe, converge, project):
    recipe.write_text(recipe.read_text() + '  - not_below_baseline(data["reward"])\n')
    converge("baseline", "record", "mine", "--seeds", 3)
    (record,) = json.loads(converge("run", "mine", "--max-reruns", 0, "--json").out)
    recipe.write_text(recipe.read_text().replace("top: 0.9", "top: 5"))
    converge("baseline", "record", "mine", "--seeds", 3, "--reason", "a new scale")
    done = converge("report")
    site = project / ".converge/report"
    assert done.out.splitlines()[-1] == str(site / "index.html")
    assert [page.stem for page in (site / "runs").iterdir()] == [record["id"]]
    (bands,) = (site / "bands").iterdir()
    band = Band(**dict(json.loads(bands.read_text().partition("=")[2].rstrip(";\n")))["reward"])
    assert band.points()[-1] == pytest.approx((20, 0.9, 0.9), abs=0.1)


def test_an_empty_store_is_not_green(converge, project):
    assert converge("report", "--out", "site").out.startswith("Nothing has been checked")
    assert "Nothing has been checked" in text_of(project / "site/index.html")


@pytest.mark.parametrize("own", ["index.html", "recipes/mine.yaml"])
def test_a_folder_with_the_users_own_pages_is_refused(converge, project, own):
    (project / own).parent.mkdir(exist_ok=True)
    (project / own).write_text("mine")
    done = converge("report", "--out", ".")
    assert done.status == 2 and "no report wrote" in done.err
    assert [path for path in project.rglob("*") if path.is_file()] == [project / own]
    assert (project / own).read_text() == "mine"


def test_building_again_keeps_the_users_files(nights, build):
    nights.story("a", "pass pass")
    site = build()
    for name in ("CNAME", "runs/notes.html"):
        (site / name).write_text("mine")
    build(count=1)
    assert [(site / name).read_text() for name in ("CNAME", "runs/notes.html")] == ["mine"] * 2


def test_out_that_is_a_file_is_a_clear_error(converge, project):
    (project / "site").write_text("mine")
    done = converge("report", "--out", "site")
    assert done.status == 2 and "Give --out a folder" in done.err


def test_workers_write_the_same_site(nights, build, monkeypatch):
    for recipe in "abc":
        nights.story(recipe, "pass fail")

    def contents(site):
        pages = [*site.glob("*/*.html"), site / "nights.html"]
        return {page.name: page.read_text() for page in pages}

    alone = contents(build())
    monkeypatch.setattr("harness.reports.pages.RUNS_FOR_WORKERS", 0)
    assert contents(build()) == alone
    assert len(alone) == 10


def data_of(page):
    return json.loads(page.read_text().partition('id="data">')[2].partition("</script>")[0])


def test_a_branchs_summary_names_a_loosened_check_and_a_recipe_that_got_worse(nights, build):
    for recipe in ("loose", "worse"):
        nights.story(recipe, "pass " * 6)
    on_branch = {"trigger": "pr", "branch": "try"}
    nights.add("loose", 5, checks=['mean(data["reward"], last=5) > 0.1'], **on_branch)
    nights.add("worse", 5, history={"reward": nights.curve(0.82)}, **on_branch)
    summary = text_of(build() / "index.html").partition("Branches")[2].partition("Recipes by")[0]
    assert re.search(r"loosen[^(]*\(loose\)", summary) and re.search(
        r"worse[^(]*\(worse\)", summary
    )


def test_a_branch_with_another_window_is_set_against_the_same_steps_of_the_base(nights, build):
    steps = {step: step / 20 for step in range(1, 21)}
    nights.add("a", 0, history={"reward": steps})
    full = nights.add("a", 0, history={"reward": steps}, trigger="pr", branch="try")
    history = History({"reward": {step: steps[step] for step in range(1, 11)}})
    short = Judge(Schedule(10)).verdict([history], [full.checks[0].check])
    nights.store.save(full.model_copy(update={"checks": list(short.checks)}), history)
    (page,) = (build() / "branches").iterdir()
    assert text_of(page).count("0.4 ") == 2


def test_a_trend_marks_nan_nights_and_draws_the_threshold_of_a_difference(nights, build):
    climb = ['mean(data["reward"], last=5) - mean(data["reward"], first=2) > 0.25']
    nights.add("a", 0, checks=climb)
    nights.add("a", 1, checks=climb, history={"reward": nights.curve(0.9) | {19: float("nan")}})
    (page,) = (build() / "recipes").iterdir()
    healthy, broken = data_of(page)["trends"][0]["points"]
    assert healthy["thresholds"] == [0.25]
    assert (broken["value"], broken["gap"]) == (None, "NaN or infinite")


def test_a_new_cause_is_dated_from_its_own_night(nights, build):
    nights.story("a", "pass fail fail crash crash")
    assert "since Wed 4 Mar" in text_of(build() / "index.html")


def test_a_night_with_no_runs_has_a_column_and_a_long_gap_has_one(nights, build):
    for night in (0, 9, 11):
        nights.add("a", night)
    text = text_of(build() / "nights.html")
    assert "3 nights, newest first" in text
    assert "Recipe Mar 12 11 10 8d … Mar 1 GPU-h" in text and "a ✓ · ✓ · ✓ 6" in text
