from datetime import UTC, date, datetime, timedelta

import pytest

from check_metrics import CheckResult
from harness.reports.nights import calendar_of
from harness.reports.recipe_notes import RecipeNotes
from harness.reports.timeline import ReportError
from harness.reports.triage import triage
from harness.runs.baselines.accepted import Acceptance
from harness.runs.comparison import CHECK as COMPARISON_CHECK
from harness.runs.store import Night

from .conftest import FIRST_NIGHT, FLOOR


def kinds(nights, **options):
    return {finding.name: finding.kind for finding in triage(nights.store, **options).findings}


def test_each_story_is_sorted_by_what_it_asks_for(nights):
    stories = {
        "pass pass pass": ("green", None),
        "pass pass fail": ("new", 3),
        "- - crash": ("new", 3),
        "pass lost fail": ("new", 3),
        "fail pass fail": ("new", 3),
        "pass fail crash": ("still", 2),
        "fail lost fail": ("still", 1),
        "pass pass lost": ("infrastructure", None),
        "pass fail lost": ("infrastructure", 2),
        "pass fail pass": ("fixed", 2),
        "fail lost pass": ("fixed", 1),
        "pass lost pass": ("green", None),
        "pass pass -": ("missing", None),
        "pass fail -": ("missing", 2),
    }
    for story in stories:
        nights.story(story, story)
    found = triage(nights.store).findings
    assert {f.name: (f.kind, f.red_since and f.red_since.day) for f in found} == stories


def test_a_red_spell_names_its_first_run_and_the_last_green_one(nights):
    _, green, _, first_red, _ = nights.story("a", "fail pass lost fail fail")
    (finding,) = triage(nights.store).findings
    assert (finding.last_green.id, finding.first_red.id) == (green.id, first_red.id)


def test_a_check_that_failed_before_the_node_was_lost_is_red(nights):
    nights.add("a", 0, "fail", cause="node lost", infrastructure=True)
    assert kinds(nights) == {"a": "new"}


def test_reruns_clear_a_suspect_and_are_no_night_of_their_own(nights):
    rerun = nights.add("a", 0, attempt=1)
    nights.add("a", 0, judged_with=[rerun.id])
    nights.add("b", 0, "lost")
    nights.add("b", 0)
    assert kinds(nights) == {"a": "cleared", "b": "cleared"}


def test_starting_the_same_code_again_does_not_undo_a_failure(nights):
    for recipe, commit in (("retried", "a" * 40), ("mended", "b" * 40)):
        nights.add(recipe, 0, "fail", commit="a" * 40)
        nights.add(recipe, 0, commit=commit)
    assert kinds(nights) == {"retried": "new", "mended": "fixed"}
    nights.add("retried", 1, "fail")
    assert kinds(nights)["retried"] == "still"


def test_green_on_the_commit_that_was_red_is_called_flaky(nights):
    nights.story("a", "fail pass", commit="a" * 40)
    assert "flaky" in triage(nights.store).of("fixed")[0].remark


def test_only_the_base_branchs_nightly_runs_are_nights(nights):
    nights.story("a", "pass fail")
    nights.add("a", 2, trigger="baseline")
    nights.add("a", 2, trigger="local")
    nights.add("a", 2, trigger="pr", branch="fix")
    nights.add("a", 2, branch="release")
    assert kinds(nights) == {"a": "new"}
    assert kinds(nights, base="release") == {"a": "green"}
    with pytest.raises(ReportError, match="Did you mean 'release'"):
        triage(nights.store, "relaese")


def test_a_store_of_local_runs_follows_the_latest(nights):
    nights.add("a", 0, "fail", trigger="local")
    assert kinds(nights) == {"a": "new"}
    nights.add("a", 0, trigger="local")
    assert kinds(nights) == {"a": "fixed"}


def test_weekly_and_retired_recipes_are_neither_missing_nor_green(nights):
    nights.story("daily", "pass " * 10)
    nights.story("weekly", "pass - - - - - - pass")
    nights.story("weekly red", "pass - - - - - - fail")
    nights.story("retired", "pass pass")
    assert kinds(nights) == {
        "daily": "green",
        "weekly": "idle",
        "weekly red": "still",
        "retired": "idle",
    }


def test_a_pass_on_one_hardware_class_hides_nothing_on_another(nights):
    nights.add("a", 0, "crash", hardware="a100")
    nights.add("a", 0, hardware="h100")
    assert kinds(nights) == {"a on a100": "new", "a on h100": "green"}


def test_a_quarantined_failure_is_set_apart(nights):
    nights.add("a", 0, "fail", quarantine="flaky, until 2026-04-01")
    assert kinds(nights) == {"a": "quarantined"}


def test_failures_with_one_cause_are_one_group(nights):
    for rank in range(3):
        log = [f"[rank{rank}]: OSError: cannot read /runs/{rank}/shard after {rank + 5} tries"]
        nights.add(f"io-{rank}", 0, "crash", cause="exception: OSError", log_tail=log)
    nights.add(
        "typo",
        0,
        "crash",
        cause="exception: NameError",
        log_tail=["NameError: name 'x' is not defined"],
    )
    nights.add("low", 0, "fail")
    both = {"gap": nights.curve(0.5), "reward": nights.curve(0.5)}
    checks = ['max(data["gap"]) < 0.1', 'max(data["reward"]) > 0.8']
    nights.add("low and wide", 0, history=both, checks=checks)
    assert [(g.cause, len(g.findings)) for g in triage(nights.store).groups("new")] == [
        ("OSError: cannot read … after … tries", 3),
        ("reward failed its check", 2),
        ("NameError: name 'x' is not defined", 1),
    ]


def test_an_empty_store_has_no_night(nights):
    assert triage(nights.store).night is None


@pytest.mark.parametrize("hour", range(0, 24, 3))
def test_a_long_nightly_is_one_night_whenever_it_starts(hour):
    first = datetime(2026, 3, 1, hour, tzinfo=UTC)
    batches = [[first + timedelta(days=d, hours=h) for h in range(9)] for d in range(3)]
    night_of = calendar_of(start for batch in batches for start in batch)
    named = [set(map(night_of, batch)) for batch in batches]
    assert named == [{batch[4].date()} for batch in batches]
    assert min(named[0]) in (date(2026, 3, 1), date(2026, 3, 2))


@pytest.mark.parametrize("hours", [3, 14, 30])
def test_a_late_rerun_of_one_red_recipe_amends_its_night(nights, hours):
    for night, plan in enumerate(("first", "second")):
        for recipe in "abc":
            last = nights.add(recipe, night, "crash" if night and recipe != "a" else "pass")
            nights.store.save(
                last.model_copy(update={"night": plan}), nights.store.history(last.id)
            )
    nights.add("c", 1, started=last.started + timedelta(hours=hours))
    assert kinds(nights) == {"a": "green", "b": "new", "c": "fixed"}


def plan(nights, night, recipes, suite="nightly"):
    """Stores a night, and returns its id."""
    started, name = FIRST_NIGHT + timedelta(days=night), f"{suite}{night}"
    nights.store.save_night(
        Night(name, suite, started, "main", None, dict.fromkeys(recipes, "h100"))
    )
    return name


@pytest.mark.parametrize("hours", [19, 27, 60])
@pytest.mark.parametrize("is_stored", [True, False])
def test_seeing_to_one_recipe_later_takes_only_that_one_off_the_list(nights, hours, is_stored):
    for night in range(3):
        name = plan(nights, night, "abcde") if is_stored else f"night{night}"
        for recipe, outcome in zip("abcde", ["pass", "pass", "fail", "fail", None], strict=True):
            if night < 2 or outcome:
                last = nights.add(recipe, night, outcome if night == 2 else "pass", night=name)
    assert triage(nights.store).headline == "3 of 5 recipes need attention"
    later = last.started + timedelta(hours=hours)
    nights.add("e", 2, started=later)
    assert triage(nights.store).headline == "2 of 5 recipes need attention"
    nights.add("d", 9, started=later)
    assert kinds(nights) == {"a": "green", "b": "green", "c": "new", "d": "fixed", "e": "green"}


@pytest.mark.parametrize("planned", ["ab", "a", None])
def test_a_red_recipe_that_leaves_no_result_retires_only_with_its_place_in_the_suite(
    nights, planned
):
    nights.add("b", 0, "fail", night=plan(nights, 0, "ab"))
    for night in range(10):
        nights.add("a", night, night=planned and plan(nights, night, planned))
    assert kinds(nights)["b"] == ("idle" if planned == "a" else "missing")
    assert ("1 retired while red" in triage(nights.store).headline) == (planned == "a")
    if planned is None:
        assert kinds(nights, notes={"a": RecipeNotes()})["b"] == "idle"


def test_a_planned_recipe_that_has_never_run_needs_attention(nights):
    nights.add("a", 0, night=plan(nights, 0, "ab"))
    assert triage(nights.store).headline == "1 of 2 recipes needs attention"


def test_a_weekly_suite_is_due_only_on_its_own_nights(nights):
    nights.add("w", 0, night=plan(nights, 0, "w", "weekly"))
    for night in range(9):
        nights.add("a", night, night=plan(nights, night, "a"))
    assert kinds(nights) == {"a": "green", "w": "idle"}
    plan(nights, 8, "w", "weekly")
    assert kinds(nights) == {"a": "green", "w": "missing"}


@pytest.mark.parametrize("trigger", ["nightly", "local"])
@pytest.mark.parametrize("fields", [{"overrides": ["params.lr=1"]}, {"edits": "e"}])
def test_an_experiment_neither_clears_a_failure_nor_makes_one(nights, trigger, fields):
    for recipe, committed, tried in (("red", "fail", "pass"), ("green", "pass", "fail")):
        nights.add(recipe, 0, committed, trigger=trigger)
        nights.add(recipe, 1, tried, trigger=trigger, **fields)
    assert kinds(nights) == {"red": "new", "green": "green"}
    assert "does not count" in triage(nights.store).of("new")[0].remark


BELOW = CheckResult('not_below_baseline(data["reward"])', "fail")


@pytest.mark.parametrize(
    ("failed", "accepted", "kind"),
    [
        (BELOW, {}, "accepted"),
        (CheckResult(COMPARISON_CHECK, "fail"), {"runs": []}, "accepted"),
        (BELOW, {"runs": []}, "new"),
        (BELOW, {"hardware": "a100"}, "new"),
        (BELOW, {"commit": None}, "new"),
        (BELOW, {"date": FIRST_NIGHT}, "new"),
        (CheckResult(FLOOR, "fail"), {}, "new"),
    ],
)
def test_accepting_ends_only_a_failure_that_it_answers(nights, failed, accepted, kind):
    nights.add("a", 0)
    red = nights.add("a", 1, "fail")
    nights.store.save(red.model_copy(update={"checks": [failed]}), nights.store.history(red.id))
    usual = {"commit": "1" * 40, "reason": "r", "hardware": "h100", "runs": [red.id]}
    acceptance = Acceptance(**usual | {"date": red.started + timedelta(hours=1)} | accepted)
    notes = {"a": RecipeNotes(accepted=[acceptance])}
    assert kinds(nights, notes=notes) == {"a": kind}
    if kind == "accepted":
        nights.add("a", 2, "fail")
        (finding,) = triage(nights.store, notes=notes).of("new")
        assert finding.red_since == finding.night and len(finding.line.since_accepted) == 1


@pytest.mark.parametrize("by_hand_first", [False, True])
@pytest.mark.parametrize(
    ("held", "kind"),
    [
        (CheckResult(FLOOR, "pass"), "fixed"),
        (CheckResult(FLOOR.replace("0.8", "0.1"), "pass"), "edited"),
        (CheckResult(FLOOR, "fail", advisory=True), "edited"),
    ],
)
def test_a_pass_without_the_check_that_failed_is_not_a_fix(nights, held, kind, by_hand_first):
    nights.add("a", 0, "fail", night=plan(nights, 0, "a"))
    for night in [1, 2] if by_hand_first else [2]:
        run = nights.add("a", night, night=plan(nights, night, "a") if night == 2 else None)
        nights.store.save(run.model_copy(update={"checks": [held]}), nights.store.history(run.id))
    morning = triage(nights.store)
    (finding,) = morning.of(kind)
    is_fix = kind == "fixed"
    assert (FLOOR not in finding.remark, "Nothing to do" in morning.headline) == (is_fix, is_fix)


@pytest.mark.parametrize(
    ("failed", "kind"), [(COMPARISON_CHECK, "edited"), ("suites/test_a.py::test_a", "fixed")]
)
def test_a_dropped_comparison_shows_and_a_test_that_passes_is_fixed(nights, failed, kind):
    red = nights.add("a", 0, night=plan(nights, 0, "a"))
    verdict = {"status": "fail", "checks": [*red.checks, CheckResult(failed, "fail")]}
    nights.store.save(red.model_copy(update=verdict), nights.store.history(red.id))
    nights.add("a", 1, night=plan(nights, 1, "a"))
    assert kinds(nights) == {"a": kind}
