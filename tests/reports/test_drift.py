"""Drift over stored nights, in `converge drift` and on the pages."""

import html
import json
import shlex
from datetime import date, timedelta

import pytest

from check_metrics import History
from check_metrics.judge import Judge
from check_metrics.schedule import Schedule
from harness.reports.drift import drift_of
from harness.reports.output import page_name
from harness.reports.pages import write_report
from harness.reports.recipe_notes import RecipeNotes
from harness.reports.timeline import read_timeline
from harness.runs.baselines.accepted import Acceptance
from harness.runs.curves.marks import sketch_of
from harness.tools.drift.series import first_kept

LATE = 'mean(data["reward"], last=5)'
FLOOR = f"{LATE} > 0.5"
ONSET, NIGHTS = 12, 20


def wobble(night):
    """Noise within 0.005 that has no runs."""
    return ((night * 0.618) % 1 - 0.5) / 100


def flat(level):
    return dict.fromkeys(range(1, 21), level)


def sagging(night):
    return 0.9 - 0.1 * (night >= ONSET) + wobble(night)


def healthy(night):
    return 0.9 + wobble(night)


def fill(nights, level=sagging, recipe="mine", checks=(FLOOR,), each=lambda night: {}):
    records = []
    for night in range(NIGHTS):
        fields = {"history": {"reward": flat(level(night))}, "checks": checks} | each(night)
        records.append(nights.add(recipe, night, **fields))
    return records


def judged(nights, night, judge, checks, rewards):
    """A verdict on several attempts, of which the first is stored."""
    attempts = [History({"reward": reward}) for reward in rewards]
    verdict = judge.verdict(attempts, checks)
    record = nights.add("mine", night, history=attempts[0])
    fields = {
        "checks": list(verdict.checks),
        "status": verdict.status,
        "judged_with": ["0" * 32] * (len(attempts) - 1),
        "sketch": sketch_of(attempts[0], judge, verdict.checks),
    }
    nights.store.save(record.model_copy(update=fields), attempts[0])


def watch(nights, notes=None):
    (line,) = read_timeline(nights.store, notes=notes).lines
    return drift_of(line, nights.store)


def test_a_finding_gives_its_size_commits_and_packages(nights, converge):
    fill(nights, each=lambda night: {"packages": {"torch": "2.9" if night < ONSET else "3.0"}})
    done = converge("drift", "--json")
    (recipe,) = json.loads(done.out)
    quality, time = recipe["series"]
    (found,) = quality["findings"]
    assert (done.status, recipe["status"], time["status"]) == (0, "drift", "steady")
    assert (found["shape"], found["since"], found["undone"]) == ("step", "2026-03-13", None)
    assert found["size"] == pytest.approx(-0.1, abs=0.005)
    assert found["packages"] == [{"name": "torch", "before": "2.9", "after": "3.0"}]
    assert found["bisect"] == f"converge bisect mine --good {'11' * 20} --bad {'12' * 20}"
    told = converge("drift", "mi*").out
    assert found["bisect"] in told and "torch 2.9 → 3.0" in told and "Step down by 0.1" in told


def test_each_form_of_check_knows_which_way_is_worse(nights):
    worse = [
        f"{LATE} >= 0.5",
        '0.5 < median(data["reward"])',
        '0.1 < data["reward"][MAX_STEPS] < 2',
        'not min(data["reward"]) < 0.5',
        'mean(data["reward"], first=2) > 0.5 and max(data["reward"]) < 2',
    ]
    better = ['max(data["reward"]) < 2', f'{LATE} < 3 - mean(data["reward"], first=5)']
    fill(nights, checks=[*worse, *better, '"3" in data["reward"]'])
    quality = {each.series.check: each for each in watch(nights).watched[:-1]}
    assert {check: each.status for check, each in quality.items()} == (
        dict.fromkeys(worse, "drift") | dict.fromkeys(better, "steady")
    )
    for check in worse:
        assert quality[check].drifts[0].levels == pytest.approx((0.9, 0.8), abs=0.005)


def test_a_new_bound_starts_no_new_series_and_red_nights_count(nights):
    fill(nights, each=lambda night: {"checks": [f"{LATE} > 0.85"]} if night > 14 else {})
    assert [drift.since for drift in watch(nights).drifts] == [date(2026, 3, 13)]


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"fingerprint": "new"}, NIGHTS - ONSET),
        ({"hardware": "b200"}, NIGHTS - ONSET),
        ({"trigger": "local"}, ONSET),
        ({"branch": "topic"}, ONSET),
        ({"whole": False}, ONSET),
        ({"overrides": ["params.lr=1"]}, ONSET),
    ],
)
def test_runs_that_are_not_comparable_are_not_compared(nights, converge, fields, count):
    fill(nights, each=lambda night: fields if night >= ONSET else {})
    told = converge("drift").out
    assert f"mine: Too few nights to look for drift: {count} of 15." in told
    assert "No lasting drift" not in told and "Not looked for" in told


def test_distrusted_runs_and_second_runs_of_a_night_are_left_out(nights):
    records = fill(nights)
    for night in range(ONSET, NIGHTS):
        nights.add("mine", night, history={"reward": flat(healthy(night))}, checks=[FLOOR])
    assert watch(nights).status == "drift"
    for record in records[ONSET:]:
        nights.store.set_distrust(record.id, "bad node")
    assert watch(nights).status == "steady"


def test_reruns_do_not_change_a_nights_value(nights):
    judge = Judge(Schedule(20), [History({"reward": flat(healthy(n))}) for n in range(5)])
    checks = ['not_below_baseline(data["reward"])', FLOOR]
    judged(nights, 0, judge, checks, [flat(0.88), flat(0.9), flat(0.9)])
    judged(nights, 1, judge, checks, [flat(0.87), flat(0.9), flat(0.2)])
    for each in watch(nights).watched[:-1]:
        assert [point.value for point in each.series.points] == pytest.approx([0.88, 0.87])


@pytest.mark.parametrize(("tolerance", "kinds"), [(0, ["body"]), (0.2, [])])
def test_slower_learning_shows_unless_the_check_tolerates_it(nights, tolerance, kinds):
    judge = Judge(Schedule(20), [History({"reward": flat(healthy(n))}) for n in range(5)])
    check = f'not_below_baseline(data["reward"], tolerance={tolerance})'
    for night in range(NIGHTS):
        curve = flat(sagging(night)) | dict.fromkeys((19, 20), healthy(night))
        judged(nights, night, judge, [check], [curve])
    assert [drift.series.kind for drift in watch(nights).drifts] == kinds


def test_rounding_and_a_replayed_seed_raise_nothing(nights, converge):
    def each(night):
        history = {"reward": flat(0.9 - 0.1 * (night >= ONSET)), "gap": flat(1e-7 * (1 + night))}
        return {"history": history, "seed": 1}

    fill(nights, checks=[FLOOR, 'max(data["gap"]) < 1e-4'], each=each)
    assert [each.status for each in watch(nights).watched] == ["too few nights", "steady", "steady"]
    assert "In 1 of them, a check has too few nights." in converge("drift").out


@pytest.mark.parametrize("metric", ["timing_s/step", "unknown"])
def test_step_time_is_the_logged_one_or_else_the_wall_clock(nights, metric):
    def each(night):
        slower = night >= ONSET
        times = flat((10 + wobble(night)) * (1 + 0.2 * slower)) | {1: 500.0}
        history = {"reward": flat(healthy(night)), metric: times}
        return {"history": history, "seconds": (600 + wobble(night)) * (1 + 0.5 * slower)}

    fill(nights, each=each)
    (drift,) = watch(nights).drifts
    expected = (30, 0.5) if metric == "unknown" else (10, 0.2)
    assert (drift.levels[0], drift.size) == pytest.approx(expected, rel=0.01)
    assert (
        drift.bisect is None if metric == "unknown" else drift.bisect.endswith(f"-metric {metric}")
    )


def test_a_judged_runs_step_time_is_read_without_its_history(nights, monkeypatch):
    history = History({"reward": flat(0.9), "time/step": flat(3.0)})
    nights.add("mine", 0, history=history, sketch=sketch_of(history, Judge(Schedule(20)), []))
    monkeypatch.delattr("harness.runs.store.Store.history")
    assert [point.value for point in watch(nights).watched[-1].series.points] == [3.0]


@pytest.mark.parametrize(("commit", "said"), [(None, "no commit"), ("a" * 40, "did not change")])
def test_there_is_no_bisect_without_two_commits(nights, commit, said):
    fill(nights, each=lambda night: {"commit": commit})
    (drift,) = watch(nights).drifts
    assert drift.bisect is None and said in " ".join(drift.caveats)


def test_an_accepted_change_is_not_offered_for_bisecting(nights):
    first = fill(nights)[ONSET]

    def after(**fields):
        date = first.started + timedelta(hours=1)
        one = Acceptance(commit=first.commit, reason="A harder task.", date=date, **fields)
        return watch(nights, {"mine": RecipeNotes(accepted=[one])})

    (drift,) = after().drifts
    assert drift.bisect is None and "intended: A harder task." in drift.caveats[0]
    renewed = after(runs=[first.id], hardware="h100")
    assert (renewed.drifts, renewed.nights) == ([], NIGHTS - ONSET - 1)


def test_old_nights_go_in_batches():
    assert [first_kept(count) for count in (0, 90, 91, 120, 121)] == [0, 0, 30, 30, 60]


def test_recipes_are_chosen_from_the_store_or_the_catalog(nights, converge, recipe):
    assert "Not looked for" in converge("drift").out
    nights.add("retired", 0)
    assert "retired: Too few nights to look for drift: 1 of 15" in converge("drift", "retired").out
    assert "mine: Too few nights to look for drift: 0 of 15" in converge("drift", recipe).out
    for words, said in ((["retierd"], "Did you mean 'retired'?"), (["--suite", "x"], "suite 'x'")):
        refused = converge("drift", *words)
        assert refused.status == 2 and said in refused.err


def test_the_pages_list_and_draw_drift_and_keep_names_as_text(nights, project):
    name = "</script><b>$(x) y"
    fill(nights, recipe=name, each=lambda night: {"packages": {name: str(night >= ONSET)}})
    fill(nights, lambda night: sagging(night) + 0.1 * (night >= 17), "mended")
    fill(nights, healthy, "steady")
    nights.add("young", NIGHTS - 1)
    write_report(nights.store, project / "site", nights=2)

    def page(recipe):
        return (project / "site" / "recipes" / page_name(recipe)).read_text()

    index = (project / "site" / "index.html").read_text()
    listed = index.partition('id="drift"')[2].partition("</section>")[0]
    assert "Found in 1 of 3 recipes. 1 more has too few nights." in listed
    assert html.escape(name) in listed and "mended" not in listed
    assert "<b>$" not in index + page(name)
    command = page(name).partition('class="command">')[2].partition("<")[0]
    assert shlex.split(html.unescape(command))[:3] == ["converge", "bisect", name]
    trend = json.loads(page(name).partition('id="data">')[2].partition("</script>")[0])["trends"][0]
    assert ["id" in point for point in trend["points"]] == [False] * 18 + [True] * 2
    onset = [date.fromisoformat(when[:10]) for when in trend["drifts"][0]["onset"]]
    assert onset == [date(2026, 3, 1) + timedelta(days=ONSET + n) for n in (-1, 0)]
    assert "Undone on Wed 18 Mar" in page("mended")
    assert "No drift found in 20 nights" in page("steady")
    assert "Too few nights" in page("young") and "No drift" not in page("young")
