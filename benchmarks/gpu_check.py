"""Tries the comparison on a GPU, in under 10 minutes and with no network, and writes one JSON file.

Usage: gpu_check.py [PATCH]... [--device cpu] [--out FILE] [--minutes N] [--tiny]

It measures the probe's cost, trains the reference trainer in bfloat16, and runs `compare` on the
planted bugs and harmless edits of bfloat16/patches.yaml, several at a time. What has not finished
when the time is up is listed under `unfinished`. It exits with 1 unless every verdict is right.

Python must have torch, numpy, scipy, pandas and Pillow. Other packages may lie in .whl/ as wheels
(`make gpu-wheels`), and are then installed into a temporary folder. So this file imports none.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PATCHES = [
    *("builtin-unfused-attention", "builtin-temperature-after-softmax"),
    *("builtin-more-micro-batches", "builtin-default-weight-decay"),
    *("builtin-foreach-adamw", "builtin-zero-grad-once-a-step"),
    *("builtin-float64-logsumexp", "builtin-batch-wide-deviation"),
]
_CORES_FOR_A_WORKER = 4
_DESCRIBE = """
import json, platform, torch, transformers
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
versions = {"torch": torch.__version__, "transformers": transformers.__version__}
print(json.dumps({"gpu": gpu, "python": platform.python_version(), **versions}))
"""


class Job:
    """A Python process whose output goes to a file, and that is ended when the time is up."""

    def __init__(self, words: list[Any], env: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("w") as file:
            command = [sys.executable, *map(str, words)]
            self._process = subprocess.Popen(command, env=env, stdout=file, stderr=file)

    def lines(self, deadline: float) -> list[str]:
        try:
            self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self._process.send_signal(signal.SIGINT)  # The harness then ends its own runs.
            try:
                self._process.wait(10)
            except subprocess.TimeoutExpired:
                self._process.kill()
        return self.log.read_text(errors="replace").splitlines()

    def answer(self, deadline: float) -> dict[str, Any]:
        lines = self.lines(deadline)
        printed = [line for line in lines if line.startswith('{"')]
        return (
            dict(json.loads(printed[-1])) if printed else {"error": lines[-20:] or ["No output."]}
        )


def environment(scratch: Path) -> dict[str, str]:
    paths = [str(HERE.parent), os.environ.get("PYTHONPATH")]
    if wheels := sorted(HERE.parent.glob(".whl/*.whl")):
        options = ["--quiet", "--no-index", "--no-deps", "--target", scratch / "site"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *wheels], check=True)
        paths.insert(1, str(scratch / "site"))
    offline = {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    return os.environ | offline


def check(options: argparse.Namespace, scratch: Path, deadline: float) -> dict[str, Any]:
    env, is_gpu = environment(scratch), options.device == "cuda"
    report = {"machine": Job(["-c", _DESCRIBE], env, scratch / "machine").answer(deadline)}
    if is_gpu and not report["machine"].get("gpu"):
        return report | {"error": "Torch sees no GPU. To rehearse on the CPU, add DEVICE=cpu."}
    tiny = ["--tiny"] * options.tiny
    size = ["--device", "cuda", "--rows", 8, "--tokens", 1024, "--steps", 12] if is_gpu else tiny
    cost = Job([HERE / "probe_cost.py", "--json", *size], env, scratch / "cost").answer(deadline)
    names = options.names or (PATCHES[3:4] if options.tiny else PATCHES)
    count = min(max((os.cpu_count() or 1) // _CORES_FOR_A_WORKER, 1), len(names))
    files = [scratch / f"results{number}.jsonl" for number in range(count)]
    script = [HERE / "compare_patches.py", "--gpus", int(is_gpu), *tiny]
    jobs = [
        Job([*script, "--out", file, *names[number::count]], env, file.with_suffix(".log"))
        for number, file in enumerate(files)
    ]
    logs = [job.lines(deadline)[-30:] for job in jobs]
    rows = [json.loads(line) for f in files if f.exists() for line in f.read_text().splitlines()]
    right = {"bug": "fail", "harmless": "pass"}
    return report | {
        "probe": cost,
        "wrong": [row["name"] for row in rows if row["status"] != right[row["kind"]]],
        "unfinished": [name for name in names if name not in {row["name"] for row in rows}],
        "comparisons": rows,
        "logs": logs,
    }


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--tiny", action="store_true")
    options, started = parser.parse_args(), time.monotonic()
    if sys.argv[1:] == ["--tiny"]:
        options.device = "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        report = check(options, Path(scratch), started + 60 * options.minutes)
        out = options.out or Path(scratch if options.tiny else ".", "gpu-check.json")
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(json.dumps(report | {"seconds": time.monotonic() - started}, indent=1))
    shown = {key: value for key, value in report.items() if key not in ("comparisons", "logs")}
    print(json.dumps(shown, indent=1), f"The whole report is in {out}.", sep="\n")
    sys.exit(
        bool(
            "error" in report
            or "error" in report["probe"]
            or report["wrong"]
            or report["unfinished"]
        )
    )


if __name__ == "__main__":
    main()
