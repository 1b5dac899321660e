"""What the probe adds to a step of SmolLM2-135M, and to the folder of a run of 12 steps.

Usage: probe_cost.py [--device cuda] [--rows N] [--tokens N] [--steps N] [--json] [--tiny]

The model has SmolLM2-135M's shapes and random weights, so nothing is downloaded. On a GPU it trains
under bfloat16 autocast. Steps without the probe come first there. On a CPU the time
is CPU time, and the probe's hooks are timed directly, since a busy machine drowns the
difference. The targets are 10% and 50 MB, and it exits with 1 if one is missed.
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from harness.probe.converge_probe.log import ProcessLog
from harness.probe.converge_probe.optimizers import OptimizerHooks

MOST_TIME, MOST_MEGABYTES, COMPARED_STEPS = 0.10, 50, 12
SMOLLM2 = {
    **{"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536},
    **{"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3},
}
TINY = SMOLLM2 | {
    "vocab_size": 64,
    "hidden_size": 36,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
}


class TimedLog(ProcessLog):
    """All of the probe's work runs inside `guard`."""

    seconds = 0.0

    @contextlib.contextmanager
    def guard(self, task: str) -> Iterator[None]:
        started = time.process_time()
        yield
        self.seconds += time.process_time() - started


def trainer(shapes: dict[str, int], device: str, batch: tuple[int, int]) -> Callable[[], float]:
    """A function that takes one step, and returns how long that took."""
    with torch.device(device):
        model = LlamaForCausalLM(LlamaConfig(**shapes, tie_word_embeddings=True))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def now() -> float:
        if device == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    def step() -> float:
        tokens, started = torch.randint(shapes["vocab_size"], batch, device=device), now()
        with torch.autocast(device, torch.bfloat16, enabled=device != "cpu"):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        return now() - started

    return step


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rows", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--steps", type=int, choices=range(2, 100), default=3)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    settings = TINY if options.tiny else SMOLLM2, options.device, (options.rows, options.tokens)
    without = None
    if options.device == "cuda":
        step = trainer(*settings)
        without = statistics.median([step() for _ in range(options.steps)][1:])
        # Torch wraps a class's `step` once, so the probe must find it unwrapped.
        torch.optim.AdamW.step = torch.optim.AdamW.step.__wrapped__
    with tempfile.TemporaryDirectory() as scratch:
        log = TimedLog(folder := Path(scratch))
        OptimizerHooks(torch, log, folder, 0, folder / "no draws").install()
        step, took, own, sizes = trainer(*settings), [], [], []
        for _ in range(options.steps):
            log.seconds = 0
            took.append(step())
            own.append(log.seconds)
            sizes.append(sum(path.stat().st_size for path in folder.iterdir()))
    later = statistics.median(took[1:])
    without = without or later - statistics.median(own[1:])
    figures = {
        "step_seconds": without,
        "added_share": later / without - 1,
        "first_step_probe_cpu_seconds": own[0],
        "megabytes": (sizes[0] + (COMPARED_STEPS - 1) * (sizes[-1] - sizes[-2])) / 1e6,
    }
    table = "\n".join(f"{name:30}{value:.3g}" for name, value in figures.items())
    print(json.dumps(figures) if options.json else table)
    is_missed = figures["added_share"] >= MOST_TIME or figures["megabytes"] >= MOST_MEGABYTES
    sys.exit(is_missed and not options.tiny)


if __name__ == "__main__":
    main()
