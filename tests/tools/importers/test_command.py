import pytest

from harness.tools.importers.outcome import ImporterError
from harness.tools.importers.output import write_outcome

IMPORT = ("import", "nemo-rl", "checkout", "--out", "recipes")


def test_import_then_list_with_nothing_run(upstream, user):
    upstream.script(before="touch ran\nX=$(touch ran)", checks="""'data["a"]["100"] < 1'""")
    upstream.script("odd", overrides="lr=`touch ran`")
    listed = "tests/test_suites/llm/{}.sh\n"
    upstream.write(
        "tests/test_suites/nightly.txt", "".join(map(listed.format, ["sft-tiny.v2", "odd", "gone"]))
    )
    printed = user.converge(*IMPORT).stdout
    assert "Imported 1 of 2 scripts" in printed
    assert "llm/odd.sh (in nightly)" in printed
    assert "nightly.txt:3: tests/test_suites/llm/gone.sh" in printed
    assert "1 single-step" in printed
    assert (user.root / "recipes/import-report.txt").read_text() in printed
    assert [recipe["name"] for recipe in user.json("list", "--suite", "nightly")] == ["sft-tiny.v2"]
    assert list(user.root.rglob("ran")) == []

    again = user.json(*IMPORT)
    assert [entry["recipe"] for entry in again["imported"]] == ["sft-tiny.v2"]
    assert again["skipped"][0]["suites"] == ["nightly"]


def test_an_edited_recipe_is_never_replaced(upstream, tmp_path):
    upstream.script("a")
    upstream.script("b")
    (edited := tmp_path / "out/llm/b.yaml").parent.mkdir(parents=True)
    edited.write_text("mine")
    with pytest.raises(ImporterError, match=r"b\.yaml exists"):
        write_outcome(upstream.outcome(), tmp_path / "out")
    assert [path.read_text() for path in (tmp_path / "out").rglob("*.*")] == ["mine"]


def test_a_wrong_folder_is_an_error_with_a_fix(upstream, tmp_path):
    with pytest.raises(ImporterError, match="Name the root of a NeMo-RL checkout"):
        upstream.outcome()
    upstream.script()
    (tmp_path / "file").touch()
    with pytest.raises(ImporterError, match="Give another --out"):
        write_outcome(upstream.outcome(), tmp_path / "file")


def test_two_scripts_of_one_name_do_not_break_the_catalog(upstream):
    upstream.script("same")
    text = (upstream.checkout / "tests/test_suites/llm/same.sh").read_text()
    upstream.write("tests/test_suites/vlm/same.sh", text)
    [skipped] = upstream.outcome().skipped
    assert "llm/same.sh has the same name" in skipped.reason
