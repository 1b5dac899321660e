import math

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from check_metrics import SourceError, load


@pytest.fixture
def table(tmp_path):
    def table(name="metrics.parquet", **columns):
        pq.write_table(pa.table(columns), tmp_path / name)
        return tmp_path / name

    return table


def test_a_null_is_no_point_and_a_nan_is_one(table):
    nested = [{"acc": 0.5}, None, {"acc": 1.0}]
    history = load(
        table("log", step=[3, 2, 1], loss=[math.nan, None, 2], val=nested, text=[*"abc"])
    )
    assert history.to_dict() == {"loss": {"1": 2, "3": "NaN"}, "val/acc": {"1": 1, "3": 0.5}}


def test_pandas_may_keep_the_steps_in_its_index(tmp_path):
    frame = pd.DataFrame({"loss": [2.0, 1.0]}, pd.RangeIndex(10, 30, 10, name="step"))
    frame.to_parquet(tmp_path / "a.parquet")
    assert dict(load(tmp_path)) == {"loss": {10: 2, 20: 1}}


def test_in_a_folder_any_other_log_comes_first(table, tmp_path):
    table("rollouts.parquet", step=[1, 1], reward=[0.0, 1.0])
    (tmp_path / "train.log").write_text("step 1: loss 0.5\n")
    assert list(load(tmp_path)) == ["loss"]


def test_what_is_no_one_whole_run_is_refused(table):
    with pytest.raises(SourceError, match="several runs, by its column 'seed'"):
        load(table(step=[1, 1], seed=[0, 1], loss=[1, 2]))
    with pytest.raises(SourceError, match="no step numbers among 'loss'"):
        load(path := table(loss=[1, 2]))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(SourceError, match="cannot be read as Parquet"):
        load(path)
