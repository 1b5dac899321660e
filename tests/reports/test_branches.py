"""A branch's summary, where git knows where the branch left main."""

import pytest

from check_metrics import CheckResult
from harness.recipe.project import Project
from harness.reports.pages import write_report
from harness.runs.comparison import CHECK, Comparison
from harness.runs.store import open_store

from ..ci.nightly.workbench import git
from .conftest import FLOOR, Nights
from .test_pages import text_of

EVERY = "matches_baseline(data)"


@pytest.fixture
def nights(repo):
    return Nights(open_store(Project()))


def summary(repo, nights, with_git=True):
    site = repo.scratch / "site"
    write_report(nights.store, site, 90, checkout=repo.root if with_git else None)
    return text_of(site / "index.html").partition("Branches")[2].partition("Recipes by")[0]


def commit_and_run(repo, nights, night, branch, checks=(FLOOR,), **keys):
    """Whatever its checks are, the run passes them."""
    repo.recipe("a", checks=list(checks), **keys)
    fields = {"trigger": "nightly" if branch == "main" else "pr", "fingerprint": str(keys)}
    record = nights.add("a", night, branch=branch, commit=repo.commit(), **fields)
    record = record.model_copy(update={"checks": [CheckResult(text, "pass") for text in checks]})
    nights.store.save(record, nights.store.history(record.id))
    return record


@pytest.mark.parametrize("with_git", [True, False])
@pytest.mark.parametrize(
    ("before", "after", "is_loosened"),
    [
        (EVERY, 'matches_baseline(data, ignore=["reward"])', True),
        (EVERY, "matches_baseline(data, tolerance=0.5)", True),
        (FLOOR, f'{FLOOR} or max(data["reward"]) > 0', True),
        (FLOOR, FLOOR.replace("0.8", "0.7"), True),
        (FLOOR, FLOOR.replace("0.8", "0.85"), False),
    ],
)
def test_every_edit_to_a_check_is_named(repo, nights, before, after, is_loosened, with_git):
    commit_and_run(repo, nights, 0, "main", [before])
    git(repo.root, "switch", "-c", "idea")
    commit_and_run(repo, nights, 1, "idea", [after])
    said = summary(repo, nights, with_git).replace("&#34;", '"').replace("&gt;", ">")
    assert f"a: adds {after}" in said and "green" not in said
    assert ("loosened" in said) == is_loosened


def test_a_longer_run_is_named(repo, nights):
    commit_and_run(repo, nights, 0, "main")
    git(repo.root, "switch", "-c", "idea")
    repo.write(".gitattributes", "recipes export-ignore\n")
    commit_and_run(repo, nights, 1, "idea", max_steps=99)
    assert "a: max_steps was 10 and is 99" in summary(repo, nights)
    assert "a: changes what it trains" in summary(repo, nights, with_git=False)


@pytest.mark.parametrize("with_git", [True, False])
def test_what_main_tightened_later_is_not_the_branchs_doing(repo, nights, with_git):
    commit_and_run(repo, nights, 0, "main")
    git(repo.root, "switch", "-c", "idea")
    repo.recipe("unrelated")
    commit_and_run(repo, nights, 2, "idea")
    git(repo.root, "switch", "main")
    commit_and_run(repo, nights, 1, "main", [FLOOR.replace("0.8", "0.85"), EVERY])
    assert "idea 1 green" in summary(repo, nights, with_git)


@pytest.mark.parametrize("has_nightly", [True, False])
def test_a_failed_comparison_is_red_beside_a_run_that_passed(repo, nights, has_nightly):
    def compare(night, status):
        found = Comparison(recipe="a", status=status, finding="changed", first_step=1)
        record = nights.add("a", night, trigger="compare", branch="idea", comparison=found)
        record = record.model_copy(
            update={"status": status, "checks": [CheckResult(CHECK, status)]}
        )
        nights.store.save(record, nights.store.history(record.id))
        return record

    site = repo.scratch / "site"
    red = compare(1, "fail")
    assert write_report(nights.store, site, 90).headline.startswith("1 recipe compared (1 fail)")
    if has_nightly:
        nights.add("a", 0)
    nights.add("a", 2, trigger="pr", branch="idea")
    said, headline = summary(repo, nights), write_report(nights.store, site, 90).headline
    if has_nightly:
        assert "1 red in its comparison (a)" in said and "green" not in said
        (page,) = (site / "branches").iterdir()
        assert f"comparisons/{red.id}.html" in page.read_text()
    else:
        assert headline == "1 of 1 recipe needs attention"
    compare(3, "pass")
    assert "red" not in summary(repo, nights).partition("Comparisons")[0]
    assert write_report(nights.store, site, 90).headline.startswith("Nothing to do")


@pytest.mark.parametrize("fields", [{"overrides": ["params.lr=1"]}, {"edits": "e"}])
def test_an_experiment_leaves_a_branch_red(repo, nights, fields):
    nights.add("a", 0)
    nights.add("a", 1, "fail", trigger="local", branch="idea")
    nights.add("a", 2, trigger="local", branch="idea", **fields)
    assert "1 red here only (a)" in summary(repo, nights)
