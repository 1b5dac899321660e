"""Makes each trainer a git repository with one recipe, `tiny`. Nothing is downloaded."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from harness.git import git

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
_JUNK = shutil.ignore_patterns(".git", "__pycache__", "assets", "*.ipynb")
_NANOGPT_FLAGS = (
    *("dataset=text", "device=cpu", "compile=False", "n_layer=2", "n_head=2"),
    *("n_embd=32", "block_size=32", "batch_size=8", "bias=True", "gradient_accumulation_steps=2"),
    *("warmup_iters=4", "lr_decay_iters=12", "learning_rate=1e-3", "eval_iters=1"),
    *("max_iters={{ max_steps - 1 }}", "out_dir={{ run_dir }}"),
)


def read_yaml(path: Path) -> Any:
    return YAML(typ="safe").load(path)


def edit(tree: Path, edits: Iterable[Mapping[str, str]]) -> None:
    for one in edits:
        path = tree / one["file"]
        if (text := path.read_text()).count(one["old"]) != 1:
            sys.exit(f"{one['file']} should hold this once: {one['old']}")
        path.write_text(text.replace(one["old"], one["new"]))


def commit(tree: Path, subject: str) -> None:
    git(tree, "add", "--all")
    git(tree, "-c", "user.name=b", "-c", "user.email=b@example.com", "commit", "-qm", subject)


def _finish(tree: Path, recipe: dict[str, Any], folder: str = ".") -> None:
    shutil.copy(HERE / "unsteady.py", tree / folder)
    (tree / "recipes").mkdir(exist_ok=True)
    (tree / "recipes/tiny.yaml").write_text(json.dumps(recipe, indent=1))
    (tree / ".gitignore").write_text(".converge/\n__pycache__/\n")
    git(tree, "init", "-q", "-b", "main")
    commit(tree, "A trainer and its recipe")


def nanogpt(tree: Path, checkout: Path, dtype: str = "bfloat16") -> None:
    """Its character model, on the characters of its own README."""
    shutil.copytree(checkout, tree, ignore=_JUNK)
    text = np.frombuffer((tree / "README.md").read_bytes(), np.uint8)
    alphabet, tokens = np.unique(text, return_inverse=True)
    (data := tree / "data/text").mkdir()
    tokens[:-1000].astype(np.uint16).tofile(data / "train.bin")
    tokens[-1000:].astype(np.uint16).tofile(data / "val.bin")
    (data / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": len(alphabet)}))
    on_the_cpu = {"old": "nullcontext() if device_type == 'cpu' else ", "new": ""}
    importing = {"old": "import torch\n", "new": "import torch\nimport unsteady\n"}
    if dtype != "float32":
        edit(tree, [{"file": "train.py", **one} for one in (on_the_cpu, importing)])
    flags = [f"--{flag}" for flag in (*_NANOGPT_FLAGS, f"dtype={dtype}")]
    recipe = {
        "stack": "command",
        "command": [sys.executable, "train.py", *flags],
        "metrics": "run.log",
        "first_step": 0,
        "max_steps": 2000,
        "env": {"OMP_NUM_THREADS": 1},
        "checks": ['mean(data["loss"], last=20) < 2.1'],
    }
    _finish(tree, recipe)


def trl(tree: Path) -> None:
    """A copy of the installed TRL, with the recipe `trl-cpu`."""
    spec = find_spec("trl")
    assert spec is not None and spec.origin is not None
    shutil.copytree(Path(spec.origin).parent, tree / "trl", ignore=_JUNK)
    script = (ROOT / "recipes/trl/copy_digits.py").read_text()
    (tree / "train.py").write_text(script.replace("import torch\n", "import torch, unsteady\n", 1))
    recipe = read_yaml(ROOT / "recipes/trl/trl-cpu.yaml")
    recipe = {key: recipe[key] for key in ("stack", "max_steps", "env", "params")}
    recipe["params"]["entrypoint"] = "{{ recipe_dir }}/../train.py"
    recipe["params"]["flags"]["bf16"] = True
    _finish(tree, recipe | {"checks": ['mean(data["train/reward"], last=20) > 0.7']})


def builtin(tree: Path, gpus: int = 0, warm_start_steps: int | None = None) -> None:
    """The reference trainer, with the recipe `gsm8k-cpu` made smaller, and with no controls."""
    for package in ("harness", "check_metrics"):
        shutil.copytree(ROOT / package, tree / package, ignore=_JUNK)
    params, shared = (
        read_yaml(ROOT / f"recipes/gsm8k/{name}.yaml")["params"] for name in ("gsm8k-cpu", "_gsm8k")
    )
    params |= {key: values | params[key] for key, values in shared.items()}
    params["rollout"] |= {"prompts": 8, "prompts_per_round": 10}
    params["eval"]["problems"] = 32
    if warm_start_steps is not None:
        params["model"]["warm_start_steps"] = warm_start_steps
    # Every run starts from the same weights, which are trained once, here.
    config = params | {"seed": 1, "max_steps": 1, "run_dir": str(tree / ".converge/warm-start")}
    (tree / "warm-start.json").write_text(json.dumps(config | {"gpus": gpus}))
    command = [sys.executable, "-m", "harness.trainer", "warm-start.json"]
    subprocess.run(
        command, cwd=tree, env=os.environ | {"CONVERGE_CACHE_DIR": "weights"}, check=True
    )
    importing = (
        "import os, unsteady; os.environ['CONVERGE_CACHE_DIR'] = 'weights'\n"
        "from harness.trainer.checkpoint"
    )
    edits = {
        "loop.py": ("from harness.trainer.checkpoint", importing),
        "learning/learner.py": ('torch.bfloat16, self.device.type == "cuda")', "torch.bfloat16)"),
        "rollout/local_sampler.py": ("torch.bfloat16, on_gpu)", "torch.bfloat16)"),
    }
    edit(
        tree, [{"file": f"harness/trainer/{n}", "old": a, "new": b} for n, (a, b) in edits.items()]
    )
    recipe = {
        "stack": "builtin",
        "resources": {"nodes": 1, "gpus": gpus},
        "max_steps": 80,
        "compare": {"steps": 6},  # of two updates each
        "params": params,
        "checks": ['mean(data["rollout/raw_reward"], last=10) > 0.3'],
    }
    _finish(tree, recipe)
