"""Saved files are read for real, and nothing in them is executed."""

import json
import pickle
import zlib

import numpy as np
import pytest

from harness.runs.saved_values import values_in


def read(path):
    return values_in(path, lambda text: text)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int64"])
def test_what_torch_and_safetensors_save_is_read_by_name_shape_and_value(tmp_path, dtype):
    import torch
    from safetensors.torch import save_file

    whole = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype))
    part = whole[1:].T
    model = torch.nn.Linear(2, 1)
    saved = {"part": part, "model": model.state_dict(), "iter_num": 7, "bias": model.bias}
    torch.save(saved | {"rng": np.random.RandomState(1).get_state()}, tmp_path / "last.pt")
    save_file({"part": part.contiguous()}, tmp_path / "last.safetensors")
    values = read(tmp_path / "last.pt")
    assert values["part"] == read(tmp_path / "last.safetensors")["part"]
    assert (values["part"].dtype, values["part"].shape) == (dtype, (4, 2))
    assert values["part"].sample == (4, 8, 5, 9, 6, 10, 7, 11)
    assert values["iter_num"] == "7" and values["rng.1"].shape == (624,)
    assert values["bias"] == values["model.bias"] and values["bias"].sample == (model.bias.item(),)


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return exec, (f"open({self.path!r}, 'w')",)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_is_not_executed(tmp_path, protocol):
    loop = {"array": np.ones((2, 3)), "code": Planted(str(tmp_path / "ran")), "set": {"b", "a"}}
    loop["itself"] = loop
    (tmp_path / "state.pkl").write_bytes(pickle.dumps(loop, protocol))
    values = read(tmp_path / "state.pkl")
    assert values["array"].shape == (2, 3) and values["set.0"] == "a"
    assert not (tmp_path / "ran").exists()


def test_arrays_json_and_text_are_read_and_anything_else_is_known_by_its_bytes(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", w=np.arange(1000.0))
    (tmp_path / "a.json").write_text(json.dumps({"a": [{"b": 0.5}]}))
    (tmp_path / "a.txt").write_text("w1 is -0.25, and 3e-2")
    (tmp_path / "cut.pt").write_bytes(b"PK\x03\x04 half")
    (tmp_path / "empty").touch()
    assert read(tmp_path / "a.npz")["w.npy"].sample[-1] == 999
    assert read(tmp_path / "a.json")["a.0.b"].sample == (0.5,)
    assert read(tmp_path / "a.txt")["numbers"].sample == (-0.25, 0.03)
    assert read(tmp_path / "cut.pt")[""].checksum == zlib.crc32(b"PK\x03\x04 half")
    assert read(tmp_path / "empty")["words"] == ""
