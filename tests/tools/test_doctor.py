"""`converge doctor`, on a checkout that parses its flags the way slime does."""

import json
import subprocess
import sys

import pytest

ENTRY_POINT = """
import argparse, pathlib
import ray

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("--num-rollout", "--seed", "--rollout-seed"):
    parser.add_argument(flag, type=int)
for flag in ("--load", "--save", "--prompt-data", "--load-debug-rollout-data"):
    parser.add_argument(flag)
parser.add_argument("--eps-clip", type=float, default=0.2)
parser.add_argument("--use-tensorboard", action="store_true")
args, _ = parser.parse_known_args()
assert args.eps_clip > 0, "eps-clip must be positive"
ray.init()
pathlib.Path("trained").touch()
"""
CHECK = 'mean(data["rollout/raw_reward"]) > 0.5'


@pytest.fixture
def checkout(user):
    folder = user.root / "checkout"
    (folder / "slime").mkdir(parents=True)
    (folder / "train.py").write_text(ENTRY_POINT)
    (folder / "ray.py").write_text("def init():\n    open('ray started', 'w').close()\n")
    (folder / "prompts.jsonl").touch()
    user.env |= {"SLIME_DIR": str(folder), "CUDA_VISIBLE_DEVICES": ""}
    write_recipe(user)
    return folder


def write_recipe(user, name="mine", flags=None, params=None, **keys):
    flags = {"prompt-data": "prompts.jsonl", "eps-clip": 0.2} | (flags or {})
    params = {"python": [sys.executable], "flags": flags} | (params or {})
    recipe = {"stack": "slime", "max_steps": 3, "params": params, "checks": [CHECK]} | keys
    (user.root / "recipes" / f"{name}.yaml").write_text(json.dumps(recipe))


def only(status, user, *arguments, exits=1, **env):
    """The subject and the message of the one finding that has this status."""
    findings = user.json("doctor", "mine", *arguments, exits=exits, **env)
    [found] = [each for each in findings if each["status"] == status]
    return found["subject"], found["message"]


def test_a_sound_recipe_passes_and_nothing_is_started(user, checkout):
    findings = user.json("doctor", "mine")
    passed = {found["subject"] for found in findings if found["status"] == "ok"}
    assert passed == {"site", "store", "launcher", "inputs", "parser"}
    assert not (checkout / "ray started").exists() and not (checkout / "trained").exists()
    assert user.run_dirs() == []
    assert "Found nothing that stops 1 recipe" in user.converge("doctor", "mine").stdout


def test_the_checkout_is_named_by_its_commit(user, checkout):
    git = ["git", "-C", checkout, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    [found] = [each for each in user.json("doctor", "mine") if each["subject"] == "checkout"]
    assert found["status"] == "ok" and commit[:9] in found["message"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"eps-clpi": 0.3}, ["would ignore --eps-clpi", "Did you mean", "--eps-clip"]),
        ({"eps-clip": "wide"}, ["invalid float value: 'wide'", "Mend the recipe's params"]),
        ({"eps-clip": -1}, ["must be positive", "train.py:", "Mend the recipe's params"]),
    ],
)
def test_a_faulty_flag(user, checkout, flags, expected):
    write_recipe(user, flags=flags)
    subject, message = only("problem", user)
    assert subject == "parser"
    assert [words for words in expected if words not in message] == [], message


def test_a_replay_may_leave_the_flags_for_sglang_unread(user, checkout):
    write_recipe(user, flags={"sglang-mem-fraction-static": 0.7})
    assert "would ignore --sglang-mem" in only("problem", user)[1]
    user.converge("doctor", "mine", "--set", "params.flags.load-debug-rollout-data=saved.pt")


def test_each_recipe_has_its_own_finding_though_they_share_a_process(user, checkout):
    for name, clip in {"a": 0.1, "b": "wide", "c": -1, "d": 0.3}.items():
        write_recipe(user, name, {"eps-clip": clip})
    findings = user.json("doctor", *"abcd", exits=1)
    parsed = {each["recipe"]: each["status"] for each in findings if each["subject"] == "parser"}
    assert parsed == {"a": "ok", "b": "problem", "c": "problem", "d": "ok"}


def test_a_missing_data_file(user, checkout):
    subject, message = only("problem", user, "--set", "params.flags.prompt-data=gone.jsonl")
    assert subject == "inputs"
    assert "prompt_data is gone.jsonl" in message and "Download or prepare it" in message


def test_a_missing_entry_point(user, checkout):
    write_recipe(user, params={"entrypoint": "trian.py"})
    _, message = only("problem", user)
    assert "trian.py" in message and "params.entrypoint" in message


def test_a_missing_module_as_the_entry_point(user, checkout):
    write_recipe(user, params={"entrypoint": "slime.trian"})
    _, message = only("problem", user)
    assert "slime.trian" in message and "params.entrypoint" in message


def test_a_missing_script_in_a_command(user):
    user.recipe()
    user.converge("doctor", "mine")
    (user.root / "train.py").unlink()
    subject, message = only("problem", user)
    assert subject == "inputs" and "train.py. Mend the command." in message


def test_a_missing_checkout(user, checkout):
    subject, message = only("problem", user, SLIME_DIR="elsewhere")
    assert subject == "checkout" and "point SLIME_DIR at one" in message


def test_a_missing_package(user, checkout):
    (checkout / "train.py").write_text("import absent_kernels\n")
    _, message = only("problem", user)
    assert "absent_kernels" in message and "params.python" in message


def test_a_variable_that_the_config_reads(user, checkout):
    (checkout / "train.py").write_text("raise KeyError(\"Environment variable 'DATA' not found\")")
    _, message = only("problem", user)
    assert "reads the variable DATA. Export it" in message


def test_a_store_that_cannot_be_written(user, checkout):
    # Permissions would not stop root, but nobody can write below a file.
    subject, message = only("problem", user, CONVERGE_STORE="train.py/runs.db")
    assert subject == "store" and "CONVERGE_STORE" in message


def test_a_home_that_cannot_be_written(user, checkout):
    subject, message = only("problem", user, CONVERGE_HOME="train.py/home", CONVERGE_STORE="a.db")
    assert subject == "site" and "Set CONVERGE_HOME" in message


@pytest.mark.parametrize(("size", "need"), [({"nodes": 2}, "2 nodes"), ({"gpus": 64}, "64 GPUs")])
def test_a_size_that_the_launcher_cannot_schedule(user, size, need):
    user.recipe(resources=size)
    subject, message = only("problem", user)
    assert subject == "launcher" and need in message and "slurm or ray launcher" in message


@pytest.mark.parametrize(("text", "fix"), [("luancher: local", "launcher"), ("a: [", "YAML")])
def test_a_bad_site_file(user, text, fix):
    user.recipe()
    (user.root / "converge.yaml").write_text(text)
    subject, message = only("problem", user)
    assert subject == "site" and "converge.yaml" in message and fix in message


@pytest.mark.parametrize("check", ['not_below_baseline(data["reward"])', "matches_baseline(data)"])
def test_a_missing_baseline(user, check):
    user.recipe(checks=[check])
    subject, message = only("problem", user)
    assert subject == "baseline" and "converge baseline" in message


def test_a_parser_that_hangs_is_not_a_pass(user, checkout):
    (checkout / "train.py").write_text("import time\ntime.sleep(60)\n")
    findings = user.json("doctor", "mine", "--timeout", 1, exits=3)
    assert findings[-1]["status"] == "unchecked" and "Raise --timeout" in findings[-1]["message"]


def test_a_program_that_never_starts_ray_is_not_a_pass(user, checkout):
    (checkout / "train.py").write_text("")
    subject, message = only("unchecked", user, exits=3)
    assert subject == "parser" and "params.entrypoint" in message
