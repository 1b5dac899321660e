import json

import pytest

from .workbench import IMPORT, converge

RUNNERS = [
    {"label": "big-h200", "gpus": 8, "hardware": "h200"},
    {"label": "small-h100", "gpus": 4, "hardware": "h100"},
    {"label": "login", "gpus": 8, "nodes": 4, "hardware": "h100"},
    {"label": "cpu-box"},
]


def matrix(repo):
    return json.loads((repo.plan_folder / "matrix.json").read_text())


def left_out(plan):
    return {e["recipe"]: e["left_out"]["cause"] for e in plan["entries"] if e["left_out"]}


def test_each_recipe_gets_the_smallest_runner_of_its_class_and_the_longest_goes_first(repo):
    repo.site(runners=RUNNERS)
    repo.recipe("cpu", timeout="5m")
    repo.recipe("any", timeout="3h", resources={"gpus": 2})
    repo.recipe("h200", timeout="1h", resources={"gpus": 2}, hardware="h200")
    repo.recipe("wide", timeout="2h", resources={"gpus": 8, "nodes": 2})
    repo.recipe("b200", resources={"gpus": 1}, hardware="b200")
    repo.recipe("weekly", suites=["weekly"])
    assert left_out(repo.plan()) == {"b200": "no runner"}
    assert [(job["name"], job["runner"]) for job in matrix(repo)] == [
        ("test 1: any", "small-h100"),
        ("test 2: wide", "login"),
        ("test 3: h200", "big-h200"),
        ("test 4: cpu", "cpu-box"),
    ]
    assert matrix(repo)[0]["minutes"] > 180


def test_past_runs_decide_the_order_before_timeouts_do(repo):
    repo.recipe("quick", timeout="9h")
    repo.night()
    repo.recipe("new", timeout="10m")
    repo.plan()
    assert [job["name"] for job in matrix(repo)] == ["test 1: new", "test 2: quick"]


def test_what_the_budget_cuts_is_red_and_goes_first_the_next_night(repo):
    repo.site(runners=RUNNERS, suites={"nightly": {"gpu_hours": 1}})
    for name in ("a", "b"):
        repo.recipe(name, timeout="1h", resources={"gpus": 1})
    assert left_out(repo.plan()) == {"b": "over budget"}
    assert repo.run(CUDA_VISIBLE_DEVICES="0").code == 0
    assert repo.collect().code == 3
    assert {r["recipe"]: r["cause"] for r in repo.stored()} == {"a": None, "b": "over budget"}
    assert left_out(repo.plan()) == {"a": "over budget"}


def test_an_unknown_cost_does_not_slip_under_a_budget(repo):
    repo.site(runners=RUNNERS, suites={"nightly": {"gpu_hours": 100}})
    repo.recipe("endless", timeout=None, resources={"gpus": 1})
    assert left_out(repo.plan()) == {"endless": "over budget"}
    assert matrix(repo) == []


def test_300_recipes_fit_the_256_jobs_of_a_matrix(repo):
    rows = [{"n": n} for n in range(1, 301)]
    repo.recipe("many", name="r{{ n }}", matrix=rows, timeout="{{ n }}m")
    jobs = repo.plan()["jobs"]
    assert len(jobs) == 256
    assert sorted(entry for job in jobs for entry in job["entries"]) == list(range(300))
    assert jobs[0]["entries"] == [299]


def test_each_runner_has_its_own_launcher_folder_python_and_limit(repo):
    login = {"label": "login", "gpus": 8, "folder": "/shared/ci", "python": "python3.12"}
    repo.site(launcher="slurm", runners=[{"label": "ubuntu-latest"}, login])
    repo.recipe("cpu", timeout="7h")
    repo.recipe("gpu", resources={"gpus": 8})
    plan = repo.plan()
    assert [job["launcher"] for job in plan["jobs"]] == ["local", "slurm"]
    assert [(job["minutes"], job["folder"], job["python"]) for job in matrix(repo)] == [
        (360, "", ""),
        (7200, "/shared/ci", "python3.12"),
    ]
    assert "GitHub stops a job on ubuntu-latest after 6" in plan["warnings"][0]
    assert repo.run("--job", 1).code == 0


def test_no_job_is_planned_to_wait_a_day_for_a_runner(repo):
    repo.recipe("many", name="r{{ n }}", matrix=[{"n": n} for n in range(12)], timeout="5h")
    repo.site(runners=[{"label": "ours"}])
    assert "Give that runner's `count`" in repo.plan()["warnings"][0]
    for count, sizes in ((2, [6, 6]), (6, [1] * 12)):
        repo.site(runners=[{"label": "ours", "count": count}])
        plan = repo.plan()
        assert ([len(job["entries"]) for job in plan["jobs"]], plan["warnings"]) == (sizes, [])


def test_a_name_cannot_break_out_of_the_matrix_line(repo):
    name = 'é" }} $(id) [x]'
    repo.recipe("odd", name=name)
    assert repo.night().code == 0
    text = (repo.plan_folder / "matrix.json").read_text()
    assert text.isascii() and text.count("\n") == 1
    assert repo.stored()[0]["recipe"] == name


def test_suite_files_are_read_without_being_run(repo):
    repo.recipe("a1")
    repo.recipe("b1")
    repo.write(
        "suites/deep/test_a.py",
        "from harness.suite import recipe_tests as made\nraise SystemExit\n"
        'test_a = slow(made("a*", also=print))\n',
    )
    tests = {entry["recipe"]: entry["tests"] for entry in repo.plan()["entries"]}
    assert tests == {"a1": [{"id": "suites/deep/test_a.py::test_a", "asserts": True}], "b1": []}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("test_a = recipe_tests(NAME)", "line 3: Write each test as"),
        ('if True:\n    test_a = recipe_tests("a")', "line 3: Write each test as"),
        ('test_a = recipe_tests("z")', "No recipe matches 'z'"),
        ('test_a = recipe_tests("../x.yaml")', "outside the project"),
        ("test_a = (", "cannot be parsed"),
    ],
)
def test_a_suite_file_that_may_hide_a_test_stops_the_plan(repo, text, complaint):
    repo.recipe("a")
    repo.write("suites/test_a.py", IMPORT + text)
    result = converge("nightly", "plan", "--suite", "nightly", "--out", "plan")
    assert result.code == 2 and complaint in result.err
    assert not (repo.root / "plan").exists()


def test_bad_calls_say_what_to_do(repo):
    repo.recipe("a")
    repo.commit()
    typo = converge("nightly", "plan", "--suite", "nigthly", "--out", "plan")
    assert typo.code == 2 and "Did you mean 'nightly'" in typo.err
    assert (
        "cannot be written"
        in converge("nightly", "plan", "--suite", "nightly", "--out", "train.py").err
    )
    assert "`converge nightly plan` wrote" in converge("nightly", "collect", "no", "no").err
    repo.plan()
    assert "There is no job 7" in repo.run("--job", 7).err
    repo.commit()
    assert "Check that commit out" in repo.run().err
    assert "Check that commit out" in repo.collect().err
    repo.site(runners=[{"label": "a b"}])
    assert "runners.0.label" in converge("nightly", "plan", "--suite", "nightly", "--out", "p").err
