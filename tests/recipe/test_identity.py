from harness.recipe.identity import differences


def test_a_long_value_is_shown_where_it_differs():
    flags = [f"--flag{number}=1" for number in range(30)]
    before, after = ({"command": [*flags, lr, *flags]} for lr in ("--lr=1", "--lr=2"))
    (sentence,) = differences(before, after)
    was, _, now = sentence.partition(" and is ")
    assert "--lr=1" in was and "--lr=2" in now and len(sentence) < 280


def test_a_short_value_is_shown_whole():
    name = "x" * 60
    assert differences({"a": f"{name}1", "b": 1}, {"a": f"{name}2"}) == [
        f'a was "{name}1" and is "{name}2"',
        "b was 1 and is unset",
    ]
