import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from harness.reports.markdown import text as markdown

PIECES = ["`", "``", "|", "\\", "\n", " ", "<b>", "[a](b)", "@team", "*", "_", "a", "</details>"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_stays_one_code_span_in_one_cell(text):
    source = markdown.table(["x", "y"], [[markdown.code(f"{text}."), "end"]])
    tokens = MarkdownIt("commonmark").enable("table").parse(source)
    _, _, cell, last = (token for token in tokens if token.type == "inline")
    assert [child.type for child in cell.children] == ["code_inline"]
    assert last.content == "end"


@pytest.mark.parametrize("text", ["@team", "#12", "GH-12", "www.example.org", "_a_", ":x:", "a b"])
def test_a_name_that_github_would_act_on_is_put_in_code(text):
    assert markdown.name(text) == f"`{text}`"


def test_blocks_are_dropped_whole_to_fit():
    text = markdown.within(40, ["first", "é" * 30, "last"], "More elsewhere.")
    assert text == "first\n\nlast\n\nMore elsewhere."
