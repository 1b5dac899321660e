from harness.files import write_whole
from harness.probe.converge_probe.files import KEEP_OUT_FILE

SAVING = """
import pickle, sys, torch
from safetensors.torch import save_file

pickle.dumps(torch.save)
for save in (torch.save, save_file):
    save({"w": torch.ones(2)}, "own.pt")
    try:
        save({"w": torch.ones(2)}, sys.argv[1])
    except RuntimeError as error:
        print(error)
"""


def test_torch_and_safetensors_cannot_write_into_the_checkout(tmp_path, launch):
    write_whole(best := tmp_path / "checkout/best.pt", "three weeks")
    write_whole(tmp_path / "run" / KEEP_OUT_FILE, f"{best.parent}/\n")
    _, done = launch(SAVING, arguments=[str(best)])
    assert done.stdout.count("may not write") == 2, done.stderr
    assert best.read_text() == "three weeks"
