"""The metrics that a baseline's file keeps as block means."""

import json

import numpy as np
import pytest

from check_metrics import History, SourceError
from check_metrics.baseline import blocks
from check_metrics.baseline.file import baseline_text, read_baseline_file


def noisy_runs(runs, metrics, steps):
    values = np.random.default_rng(0).normal(1, 0.05, (runs, metrics, steps)).tolist()
    return [{f"m{m}": dict(enumerate(curve, 1)) for m, curve in enumerate(run)} for run in values]


def written(path, runs):
    histories = [History(run) for run in runs]
    summary = blocks.summary_to_store(histories, whole=["m0"])
    path.write_text(baseline_text({}, histories, ["m0"], summary))
    return summary


def test_the_file_gives_back_each_runs_means_and_judging_sees_only_whole_curves(tmp_path):
    runs = noisy_runs(3, 2, 1000)
    for run in runs:
        run |= {"lr": dict.fromkeys(range(1, 1001), 3e-6), "control:two/m1": run["m1"]}
        run["twin"] = run["m1"]
    runs[0]["once"] = {1: 0.5}
    summary = written(tmp_path / "b.json", runs)
    read = read_baseline_file(tmp_path / "b.json")
    assert read.summary == summary and [list(run) for run in read.runs] == [["m0"]] * 3
    assert (list(summary.blocks), summary.omitted) == (["lr", "m1", "twin"], ["once"])
    assert '"twin": {"same_as":"m1"}' in (tmp_path / "b.json").read_text()
    assert len(summary.blocks["lr"].means) == 1
    kept = summary.blocks["m1"]
    assert kept.points[:12] == (1,) * 12 and sum(kept.points) == 1000
    last_block = [runs[2]["m1"][step] for step in range(kept.first[-1], 1001)]
    assert kept.means[2][-1] == pytest.approx(np.mean(last_block), abs=1e-3)


def test_sixteen_seeds_of_a_miniature_take_under_2_kb_a_metric(tmp_path):
    runs = noisy_runs(16, 11, 200)
    written(tmp_path / "all.json", runs)
    written(tmp_path / "one.json", [{"m0": run["m0"]} for run in runs])
    assert (tmp_path / "all.json").stat().st_size - (tmp_path / "one.json").stat().st_size < 20_000


@pytest.mark.parametrize(
    ("room", "shape", "omitted"),
    [(3840, (8, 32), 0), (960, (8, 12), 0), (600, (5, 12), 0), (300, (5, 12), 5)],
)
def test_to_fit_the_cap_blocks_widen_then_runs_go_then_metrics(monkeypatch, room, shape, omitted):
    monkeypatch.setattr(blocks, "MAX_MEANS", room)
    summary = blocks.summary_to_store([History(run) for run in noisy_runs(8, 10, 60)], whole=())
    assert {np.shape(kept.means) for kept in summary.blocks.values()} == {shape}
    assert (len(summary.blocks), len(summary.omitted)) == (10 - omitted, omitted)


@pytest.mark.parametrize("damage", [{"means": [[1]]}, {"means": []}, {"layout": 7}, {"grain": "x"}])
def test_damaged_blocks_are_refused_with_the_remedy(tmp_path, damage):
    written(path := tmp_path / "b.json", noisy_runs(3, 2, 5))
    document = json.loads(path.read_text())
    document["others"]["blocks"]["m1"] |= damage
    path.write_text(json.dumps(document))
    with pytest.raises(SourceError, match=r"is damaged.*record it again"):
        read_baseline_file(path)


def test_whole_curves_are_rounded_only_where_the_runs_differ_by_far_more(tmp_path):
    runs = noisy_runs(8, 1, 50)
    for run in runs:
        run["m0"] |= {1: 10.8258, 60: float("nan")}
        run |= {"twin": run["m0"], "lr": {1: 1.23456e-6, 3: 2e-6}}
    histories, path = [History(run) for run in runs], tmp_path / "b.json"
    path.write_text(baseline_text({}, histories, ["m0", "twin", "lr"]))
    assert path.stat().st_size < 8 * 50 * 8
    for read, run in zip(read_baseline_file(path).runs, runs, strict=True):
        assert (read["m0"][1], read["lr"]) == (10.8258, run["lr"])
        assert read["twin"] == pytest.approx(run["m0"], abs=0.003, nan_ok=True)
