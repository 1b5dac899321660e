import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.recipe.catalog import Catalog

SUITE = """
from harness.suite import recipe_tests

def ends_high(run):
    assert run.history["reward"][20] > 0.9 and run.recipe != "picky"

test_all = recipe_tests("*", also=ends_high)
"""


@pytest.fixture
def suite(user):
    (user.root / "suites").mkdir()
    (user.root / "suites/test_mine.py").write_text(SUITE)
    user.recipe("good", suites=["smoke"])
    user.recipe("big", resources={"gpus": 64}, suites=["nightly"])
    return lambda *arguments, exits=0: user.converge(
        "suites", *arguments, module="pytest", exits=exits
    )


def test_each_recipe_is_one_test_in_junit_under_xdist(user, suite):
    user.recipe("stuck", params={"lr": 0})
    user.recipe("picky")
    user.script("sys.exit(1)", "crashes")
    suite("-n", 2, "--junitxml", "out.xml", exits=1)
    cases = {
        case.get("name"): case for case in ElementTree.parse(user.root / "out.xml").iter("testcase")
    }
    outcomes = {name: {part.tag for part in case} - {"properties"} for name, case in cases.items()}
    assert outcomes == {
        "test_all[good]": set(),
        "test_all[big]": {"skipped"},
        "test_all[stuck]": {"failure"},
        "test_all[picky]": {"failure"},
        "test_all[crashes]": {"failure"},
    }
    assert "64 GPUs" in cases["test_all[big]"].find("skipped").get("message")
    assert "converge run stuck --seed" in cases["test_all[stuck]"].find("failure").text


def test_selection(suite):
    assert "1 passed, 1 deselected" in suite("--suite", "smoke").stdout
    assert "Did you mean 'smoke'" in suite("--suite", "smok", exits=4).stderr


def test_a_call_that_skips_every_recipe_is_not_green(suite):
    printed = suite("-k", "big", exits=1).stdout
    assert "1 skipped, 1 deselected" in printed and "Every recipe was skipped" in printed


def test_ci_can_turn_a_skip_into_a_failure(suite):
    assert "1 failed" in suite("--suite", "nightly", "--fail-on-skip", exits=1).stdout


def test_a_selector_that_matches_nothing_is_an_error(user, suite):
    (user.root / "suites/test_mine.py").write_text(SUITE.replace('"*"', '"godo"'))
    assert "Did you mean 'good'" in suite(exits=2).stdout


def test_the_projects_suites_hold_each_bundled_recipe_once(user):
    user.root = Path(__file__).parents[2]
    listed = user.converge("suites", "--collect-only", "-q", module="pytest").stdout
    ids = re.findall(r"::\w+\[(.*)\]$", listed, re.MULTILINE)
    # This one downloads 500 MB, so it runs only when asked for by name.
    ids.append("smolvlm-short")
    assert sorted(ids) == sorted(template.name for template in Catalog(user.root).all())
