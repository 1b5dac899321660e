"""nanoGPT's character model as the probe's benchmarks run it, and the patches that they plant."""

import shutil
import sys
from pathlib import Path

Patch = list[tuple[str, str, str]]  # a file, text that it holds once, and what replaces that

# The settings that nanoGPT's README gives for a CPU, with fewer evaluations.
SETTINGS = [
    *("config/train_shakespeare_char.py", "--device=cpu", "--compile=False", "--dtype=float32"),
    *("--eval_iters=1", "--log_interval=1", "--block_size=64", "--batch_size=12", "--n_layer=4"),
    *("--n_head=4", "--n_embd=128", "--lr_decay_iters=2000", "--dropout=0.0"),
]
DATA = Path("data/shakespeare_char")

_CLIP = "torch.nn.utils.clip_grad_norm_(model.parameters(), grad_clip)"
_NORM = "F.layer_norm(input, self.weight.shape, self.weight, self.bias, 1e-5)"
_FLASH = "hasattr(torch.nn.functional, 'scaled_dot_product_attention')"

HARMLESS: dict[str, Patch] = {
    "reordered sum": [
        (
            "model.py",
            "x = x + self.attn(self.ln_1(x))\n        x = x + self.mlp(self.ln_2(x))",
            "a = self.attn(self.ln_1(x))\n        x = x + (a + self.mlp(self.ln_2(x + a)))",
        )
    ],
    "reversed batch": [
        (
            "model.py",
            "b, t = idx.size()",
            "idx, targets = idx.flip(0), targets.flip(0)\n        b, t = idx.size()",
        )
    ],
    "unfused attention": [("model.py", _FLASH, "False")],
    "unfused layer norm": [
        (
            "model.py",
            _NORM,
            "((input.float() - input.float().mean(-1, keepdim=True)) * self.weight"
            " / (input.float().var(-1, keepdim=True, correction=0) + 1e-5).sqrt()).to(input.dtype)",
        )
    ],
    "unfused GELU": [("model.py", "x = self.gelu(x)", "x = 0.5 * x * (1 + torch.erf(x / 2**0.5))")],
    "clip by hand": [
        (
            "train.py",
            _CLIP,
            "grads = [p.grad for p in model.parameters()]; "
            "norm = sum(g.square().sum() for g in grads).sqrt(); "
            "[g.mul_((grad_clip / (norm + 1e-6)).clamp(max=1)) for g in grads]",
        )
    ],
    "fused AdamW": [("model.py", "fused_available and device_type == 'cuda'", "True")],
}

BUGS: dict[str, Patch] = {
    "late clip": [
        ("train.py", f"        {_CLIP}\n", ""),
        ("train.py", "    scaler.update()\n", f"    scaler.update()\n    {_CLIP}\n"),
    ],
    "no weight decay": [("model.py", "'weight_decay': weight_decay}", "'weight_decay': 0.0}")],
    "decayed layer norms": [("model.py", "'weight_decay': 0.0}", "'weight_decay': weight_decay}")],
    "wrong beta2": [("train.py", "(beta1, beta2)", "(beta1, 0.999)")],
    "warm-up off by one": [("train.py", "(warmup_iters + 1)", "warmup_iters")],
    "layer norm epsilon": [("model.py", "self.bias, 1e-5)", "self.bias, 1e-6)")],
    "tanh GELU": [("model.py", "nn.GELU()", "nn.GELU('tanh')")],
    "gradients never zeroed": [("train.py", "optimizer.zero_grad(set_to_none=True)", "pass")],
}


def copy_of(checkout: Path, folder: Path) -> Path:
    """The code and the prepared data, without the history."""
    if not (checkout / DATA / "train.bin").exists():
        sys.exit(f"Prepare the data first: python {checkout / DATA / 'prepare.py'}")
    shutil.copytree(checkout, folder, ignore=shutil.ignore_patterns(".git", "assets", "*.ipynb"))
    return folder


def apply(patch: Patch, tree: Path) -> None:
    for name, old, new in patch:
        text = (tree / name).read_text()
        if text.count(old) != 1:
            sys.exit(f"{name} should hold this once, and has it {text.count(old)} times: {old}")
        (tree / name).write_text(text.replace(old, new))
