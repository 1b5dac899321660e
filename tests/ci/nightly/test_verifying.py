"""A recipe that is verified every night."""

import json

from .workbench import converge


def test_a_night_is_red_for_a_feature_that_is_ignored_and_for_a_forged_pass(repo):
    features = {"brave": {"set": {"env.REWARD": 0.97}}, "idle": {"set": {"env.UNREAD": 1}}}
    repo.recipe("a", features=features, verify={"nightly": True, "steps": 10})
    repo.commit()
    assert repo.night().code == 1
    assert "The feature idle has no effect on training." in repo.summary.read_text()
    cells = repo.stored()[-1]["verification"]["cells"]
    assert [(cell["feature"], cell["status"]) for cell in cells] == [
        ("brave", "pass"),
        ("idle", "fail"),
    ]
    converge("report", "--out", repo.scratch / "page")
    assert len(list(repo.scratch.glob("page/verifications/*.html"))) == 1

    for path in repo.results.glob("*/test.json"):
        if (report := json.loads(path.read_text()))["verification"]:
            report["verification"] |= {"status": "pass", "causes": []}
            path.write_text(json.dumps(report))
    assert repo.collect().code == 1
