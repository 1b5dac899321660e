import json
import shlex

import pytest

from harness.runs.masking import mask_folder
from harness.secrets import MASK, Secrets, mask, mask_data

VALUE = "q7Zr2mXw9Lk4"


@pytest.mark.parametrize(
    "text",
    [
        f"postgresql://me:{VALUE}@db/runs",
        f"redis://:{VALUE}@cache:6379",
        f"https://me:p@ss{VALUE}@host/simple",
        f"git clone https://{VALUE}{VALUE}@example.invalid/a.git",
        f"GET https://bucket.invalid/a?X-Amz-Date=1&X-Amz-Signature={VALUE}&x=1",
        f"https://hooks.slack.com/services/T0/B0/{VALUE}",
        f"headers={{'Authorization': 'Bearer {VALUE}'}}",
        f"Authorization: Basic {VALUE}==",
        f"401 for hf_{VALUE * 3}",
        f"remote: ghs_{VALUE * 3}",
        f"Incorrect key provided: sk-proj-{VALUE * 3}.",
        f"export HF_TOKEN={VALUE}",
        f"+ AWS_SECRET_ACCESS_KEY='{VALUE}/+ x'",
        f"--set env.WANDB_API_KEY={VALUE}",
        f"train.py --wandb-key {VALUE} --lr 1",
        f"['train.py', '--hub_token', '{VALUE}']",
        f"Namespace(lr=1, api_key='{VALUE}')",
        json.dumps(json.dumps({"apiKey": VALUE})),
        f"İİ db_password: {VALUE}",
        f"-----BEGIN RSA PRIVATE KEY-----\nAAAA\n{VALUE}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_what_looks_like_a_secret_is_masked_once(text):
    masked = mask(text)
    assert VALUE not in masked
    assert MASK in masked
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "step 10 | ms/token: 12.5312 | tokens: 123456 | loss_per_token=1.2e-03, token: -inf",
        "eos_token='<|im_end|>', pad_token: [PAD], stop_token=END1234 max_tokens=100000",
        "TOKENIZERS_PARALLELISM=false HF_TOKEN_PATH=/home/me/.token1",
        "step_key: train/step1, --input-key prompt1 --label-key label",
        "    client = Client(api_key=api_key, token=self.token)",
        "KeyError: 'reward1234' Unexpected token: something",
        "http://head:8265/api/jobs?limit=3 ssh://git@example.invalid/a.git",
        "commit 0123456789abcdef0123456789abcdef01234567 task-learning-rate-warmup-short",
        "HF_TOKEN=$HF_TOKEN hub_token=None --token --verbose",
    ],
)
def test_ordinary_training_output_is_left_alone(text):
    assert mask(text) == text


def test_a_known_value_is_masked_wherever_and_however_it_is_spelt(monkeypatch):
    odd = 'it\'s a "pass"/wörd'
    monkeypatch.setenv("GITHUB_TOKEN", "from-the-runner")
    monkeypatch.setenv("INNOCENT", odd)
    settings = {"env": {"DB": "mysql://me:hunter2@db/x"}, "command": ["t", "--api-key", "opaque"]}
    secrets = Secrets(settings, ["INNOCENT", "UNSET"])
    for spelt in (odd, json.dumps(odd), shlex.quote(odd), "from-the-runner", "hunter2", "opaque"):
        assert secrets.mask(f"got {spelt}.").replace('"', "").replace("'", "") == f"got {MASK}."
    assert secrets.mask("opaqueness") == "opaqueness"


def test_settings_keep_their_shape_and_what_is_no_secret():
    settings = {"env": {"MY_TOKEN": "abc", "SEED": "1"}, "params": {"eos_token": "end", "n": [1]}}
    assert mask_data(settings) == settings | {"env": {"MY_TOKEN": MASK, "SEED": "1"}}


def test_a_large_log_keeps_every_other_byte_and_a_script_its_mode(tmp_path):
    filler = b"\xff\r\n" * 349_524
    (tmp_path / "run.log").write_bytes(filler + f"{VALUE}\rdone".encode())
    script = tmp_path / "slurm/1/command.sh"
    script.parent.mkdir(parents=True)
    script.write_text(f"export X={VALUE}")
    script.chmod(0o750)
    mask_folder(tmp_path, Secrets({"password": VALUE}))
    assert (tmp_path / "run.log").read_bytes() == filler + f"{MASK}\rdone".encode()
    assert (script.read_text(), script.stat().st_mode & 0o777) == (f"export X={MASK}", 0o750)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.log", "slurm"]
