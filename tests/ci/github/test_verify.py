"""`/verify` on a pull request."""


def test_it_verifies_the_features_of_the_head_and_trains_no_full_run(flow, repo):
    features = {"idle": {"set": {"env.UNREAD": 1}}}
    flow.open_pull(lambda: repo.recipe("a", features=features, verify={"steps": 10}))
    flow.comment("/verify a")
    assert not flow.start()["entries"][0]["trains"]
    assert "never reported" in flow.reply() and flow.replied.code == 3
    flow.comment("/verify a")
    flow.start()
    flow.test()
    assert "The feature idle has no effect" in flow.reply() and flow.replied.code == 1
