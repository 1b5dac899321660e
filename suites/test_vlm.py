from harness.suite import Run, recipe_tests


def reward_is_a_share(run: Run) -> None:
    """CLEVR answers score from 0 to 1, so a larger reward would make the floor meaningless."""
    assert all(0 <= reward <= 1 for reward in run.history["train/reward"].values())


test_clevr = recipe_tests("*clevr*", also=reward_is_a_share)
