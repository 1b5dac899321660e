import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from check_metrics import SourceError, load

CLEAN = "step,loss,acc\n999,-0.5,\n1000,1234.25,0.75\n"
EXPECTED = {"loss": {999: -0.5, 1000: 1234.25}, "acc": {1000: 0.75}}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("step", "STEP"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("-0.5,", "(0.5),n/a"),
        CLEAN.replace("-0.5", "tensor(-0.5)"),
        CLEAN.replace("\n1000", "\nstep,loss,acc\n# resumed\n1000"),
        'Run "7", by step\nsteps,200\n\n' + CLEAN,
        "sep=;\nStep;loss;acc\n999;-0,5;\n1.000;1.234,25;0,75\n",
        "Step;loss;acc\n999;\N{MINUS SIGN}0,5;\n1\xa0000;1\xa0234,25;7,5E-1\n",
        CLEAN.replace(",", ";"),
        '"Step","loss","acc"\n"999","-0.5",""\n"1,000","1,234.25","0.75"\n',
        ",loss,step,acc\n0,-0.5,999.0,\n1,1234.25,1000.0,0.75\n",
        'step,loss,acc,text\n999,-0.5,,"a,\n""b"""\n1000,1234.25,,so\n1000,,0.75,42\n',
        "step,metric,value\n999,loss,-0.5\n1000,loss,1234.25\n1000,acc,0.75\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    history = read("a.csv", text)
    assert dict(history) == EXPECTED
    assert history.notes == ()


@pytest.mark.parametrize("name", ["a.txt", "a.log", "a"])
def test_a_table_is_known_by_its_header(read, name):
    assert dict(read(name, CLEAN)) == EXPECTED


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.none() | st.floats(allow_nan=False), min_size=1),
    st.sampled_from([(",", "."), ("\t", "."), (";", ",")]),
)
def test_round_trip_through_pandas(tmp_path_factory, values, marks):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    frame = pd.DataFrame({"step": range(len(values)), "x": pd.Series(values, dtype=float)})
    frame.to_csv(path, sep=marks[0], decimal=marks[1])
    assert load(path).get("x", {}) == {s: v for s, v in enumerate(values) if v is not None}


def test_a_sheet_sorted_newest_first(read):
    assert read("a.csv", "step,a\n3,6\n2,5\n1,4\n")["a"] == {1: 4, 2: 5, 3: 6}


def test_rows_may_leave_off_their_empty_last_cells(read):
    history = read("a.csv", "step,a,b\n1,1\n2,1,7\n3,1\n")
    assert dict(history) == {"a": {1: 1, 2: 1, 3: 1}, "b": {2: 7}}


def test_the_exports_of_tensorboard_and_wandb(read):
    assert read("a.csv", "Wall time,Step,Value\n1700.5,5,0.25\n")["Value"] == {5: 0.25}
    export = '"train/global_step","x - _step","x - loss","y - loss"\n"5","0","0.25",""\n'
    assert dict(read("a.csv", export)) == {"x - _step": {5: 0}, "x - loss": {5: 0.25}}


def test_a_step_key_is_matched_in_any_letter_case(read):
    assert dict(read("a.csv", "Epoch,a\n0,1\n", step_key="epoch")) == {"a": {0: 1}}


def test_a_column_with_units_is_passed_over_with_a_note(read):
    history = read("a.csv", "step,a,b\n1,12%,3\n")
    assert dict(history) == {"b": {1: 3}}
    assert "'a' was passed over" in history.notes[0]


@pytest.mark.parametrize("last", ["3", "3,0.1", "3,0.125,", "3,0.125,0.", "3,0.125,0.8", '3,"0.1'])
def test_a_cut_off_last_row_is_left_out(read, last):
    history = read("a.csv", "step,a,b\n1,0.125,0.875\n2,0.125,0.625\n" + last)
    assert dict(history) == {"a": {1: 0.125, 2: 0.125}, "b": {1: 0.875, 2: 0.625}}
    assert "cut-off" in history.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch,total_steps,loss\n1,1,0.5\n", "no step numbers.*--step-key 'total_steps'"),
        ("1,0.5\n2,0.25\n", "no step numbers"),
        ('step,a\n1,"1,234"\n', "row 2: 'a' is '1,234', which could be 1234 or 1.234"),
        ("step;a\n1;12.000\n", "could be 12 or 12000"),
        ("step,a\n1,0,5\n2,0,25\n", "row 2 has more cells.*decimal commas"),
        ("step,a\n1,2\n2" + ",3" * 40 + "\n", "row 3 has more cells"),
        ("step,a,b\n1,2,3\n2,2\n3,2,3\n", "row 3 has 2 of the header's 3 cells"),
        ('step,a\n1,2\n2,"3\n3,4\n', "row 3 opens a quotation"),
        ("step,a\n1,2\n2,\0\0\n3,4\n", "line 3 holds binary data"),
        ("title\nstep,a\n1,2\n2,#DIV/0!\n", "row 4: 'a' is '#DIV/0!'"),
        ("step,a\n1.5,2\n", "row 2: 'step' is 1.5"),
        ("step,a,a\n1,2,3\n", "two different columns named 'a'"),
        ("seed,step,a\n7,1,2\n8,1,3\n", "several runs, by its column 'seed': '7', '8'"),
    ],
)
def test_what_is_damaged_or_ambiguous_is_refused_with_its_cause(read, text, message):
    with pytest.raises(SourceError, match=message):
        read("a.csv", text)
