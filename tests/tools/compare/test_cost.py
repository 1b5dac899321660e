def test_more_memory_fails_after_fresh_runs_unless_that_is_turned_off(lab):
    lab.edit("train.py", "for step in", 'held = b"x" * 200_000_000\nfor step in')
    result = lab.compare("bandit", exits=1)
    peak = result["cost"]["peak_memory"]
    assert (result["finding"], peak["status"]) == ("identical", "fail") and peak["low"] > 2
    assert result["runs"] == 2 + 2 * peak["pairs"]
    assert lab.compare("bandit", "--no-cost", exits=0)["cost"]["peak_memory"] is None
