"""A comparison's page says what the terminal does, and draws each metric's own parting."""

import json
import math
import re

import pytest

from harness.reports import comparison_wording as words
from harness.reports.comparison_page import write_lone_page
from harness.reports.pages import write_report
from harness.reports.parameter_map import MAX_KINDS, maps_of, shade_of
from harness.runs.comparison import (
    Comparison,
    CurvePair,
    Move,
    PackageDifference,
    SideFacts,
    TensorMove,
)
from harness.runs.folder import save_record
from harness.runs.usage import Cost, Ratio

BASE, HEAD = "a" * 40, "b" * 40


def curves(metric, *head):
    flat = {"steps": [1, 2, 3], "base": [1.0] * 3, "allowed": [1e-6] * 3}
    return CurvePair(metric=metric, head=list(head), **flat)


def move(metric, step):
    return Move(metric=metric, step=step, stage=None, base=1, head=2, size=0.5)


@pytest.fixture
def stored(nights, project):
    def store(**fields):
        (project / "run").mkdir(exist_ok=True)
        head = SideFacts(commit=HEAD, run_dir=str(project / "run"))
        comparison = Comparison(recipe="mine", base=SideFacts(commit=BASE), head=head, **fields)
        about = {"comparison": comparison, "status": comparison.status, "run_dir": head.run_dir}
        save_record(nights.add("mine", 0, trigger="compare", **about))
        return comparison

    return store


def text_of(page):
    return " ".join(re.sub(r"<script.*?</script>|<[^>]+>", " ", page.read_text()).split())


def plots_of(page):
    data = json.loads(page.read_text().partition('id="data">')[2].partition("</script>")[0])
    return [(plot["parts_at"], plot["caption"]) for plot in data["plots"]]


@pytest.mark.parametrize("status", ["pass", "fail", "suspect", "incomplete"])
def test_it_gives_the_status_the_commits_and_what_was_not_checked(stored, project, status):
    comparison = stored(status=status, unseen=["Steps after 12."], not_executed={"a.py": [3, 4]})
    text = text_of(write_lone_page(comparison, project / "site"))
    assert f"mine {status} " in text and f"Base {BASE[:10]} Head {HEAD[:10]}" in text
    assert "What was not checked Steps after 12." in text and "a.py : 3-4" in text
    assert ("Nothing to do" in text) == (status == "pass")
    assert (words.next_step(comparison) or "") in text


def test_each_plot_marks_the_step_where_its_own_metric_parts(stored, project):
    comparison = stored(
        status="fail",
        finding="changed",
        first_step=1,
        metrics=["loss", "reward", "late"],
        moves=[move("loss", 1), move("reward", 2)],
        curves=[
            curves("loss", 2, 2, 2),
            curves("reward", 1, 2, 2),
            curves("late", 1, 1 + 1e-7, math.nan),
            curves("rounded", 1, 1 + 1e-7, 1),
            curves("same", 1, 1, 1),
        ],
    )
    assert plots_of(write_lone_page(comparison, project / "site")) == [
        (1, "Parts at step 1."),
        (2, "Parts at step 2."),
        (3, "Parts at step 3."),
        (None, "Differs only by rounding, from step 2."),
        (None, "The same at every compared step."),
    ]


def test_rounding_does_not_look_like_a_failure(stored, project):
    comparison = stored(
        status="pass",
        finding="rounding",
        first_step=1,
        last_step=2,
        metrics=["loss"],
        moves=[move("loss", 1)],
        curves=[curves("loss", 1 + 1e-7, 1, 5)],
    )
    page = write_lone_page(comparison, project / "site")
    assert plots_of(page) == [(None, "Differs only by rounding, from step 1.")]
    assert "fail" not in page.read_text() and "moved first" not in text_of(page)


def tensor(parameter, size=0.0, excess=0.0, quantity="gradient"):
    return TensorMove(parameter=parameter, quantity=quantity, size=size, excess=excess)


def test_parameters_are_laid_out_by_kind_and_layer():
    tensors = [tensor("embed", quantity="weights"), tensor("embed", 1e-4, 0.5)]
    tensors += [tensor(f"h.{n}.fc1.weight", 0.1 * (n > 8), 9 * (n > 8)) for n in range(11)]
    tensors += [tensor("h.10.experts.0.w"), tensor("h.10.experts.1.w", math.nan, math.nan)]
    gradient, weights = maps_of(tensors)
    assert (gradient.moved, gradient.total, weights.moved) == (3, 14, 0)
    shades = {k.name: [cell and shade_of(cell) for cell in k.cells] for k in gradient.kinds}
    assert shades == {
        "embed": ["noise"],
        "h.*.fc1.weight": ["same"] * 9 + ["clear"] * 2,
        "h.*.experts.*.w": [None] * 10 + ["large"],
    }
    assert [kind.caption for kind in gradient.kinds] == ["", "layers 9-10", "layer 10"]


def test_of_too_many_kinds_those_that_moved_are_kept():
    (only,) = maps_of([*(tensor(f"p{n}") for n in range(MAX_KINDS)), tensor("last", 1, 2)])
    assert (only.kinds[-1].name, only.kinds_left_out) == ("last", 1)


def test_the_page_names_what_moved_and_keeps_names_as_text(stored, project):
    name = '"><b>x'
    comparison = stored(tensors=[tensor(name, 0.25, math.inf)], causes=[f"`{name}` moved."])
    page = write_lone_page(comparison, project / "site")
    assert "1 of 1 parameter moved" in text_of(page) and "gradient 25% -" in text_of(page)
    assert "<code>&#34;&gt;&lt;b&gt;x</code> moved." in page.read_text()
    assert name not in page.read_text()


def test_it_shows_time_memory_and_packages(stored, project):
    slower = Ratio(ratio=1.5, low=1.4, high=1.6, status="fail", base=2, head=3)
    bump = PackageDifference(name="torch", base="2.8", head="2.9", blamed=True)
    comparison = stored(cost=Cost(step_time=slower), packages=[bump])
    text = text_of(write_lone_page(comparison, project / "site"))
    assert "step time 2 s 3 s 1.50 1.40 to 1.60 worse" in text and "torch 2.8 2.9 yes" in text


def test_a_lone_page_has_no_dead_link_and_a_report_keeps_its_address(stored, nights, project):
    page = write_lone_page(stored(), project / "site")
    for target in re.findall(r'(?:href|src)="(?!#|data:)([^"]+)"', page.read_text()):
        assert (page.parent / target).is_file(), target
    write_report(nights.store, project / "site", 90)
    assert "../index.html" in page.read_text()


def test_a_page_that_cannot_be_written_is_left_out(stored, project):
    (project / "site").mkdir()
    (project / "site/index.html").write_text("mine")
    assert write_lone_page(stored(), project / "site") is None
    assert write_lone_page(Comparison(recipe="mine"), project / "other") is None
