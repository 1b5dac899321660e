from .workbench import TRAINER, converge


def test_a_night_that_takes_far_more_memory_is_mentioned_and_is_not_red(repo, tmp_path):
    repo.write(
        "train.py", TRAINER.replace("with open", 'b"x" * int(os.environ["HELD"])\nwith open')
    )
    repo.recipe("a")
    repo.commit()
    for held in (0, 0, 0, 200_000_000):
        assert repo.night(HELD=held).code == 0
        assert ("Peak memory was" in repo.summary.read_text()) == bool(held)
    assert converge("report", "--out", tmp_path / "site").code == 0
    assert "Peak memory was" in (tmp_path / "site/index.html").read_text()
