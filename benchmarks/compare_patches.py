"""`converge compare` in bfloat16, on runs that do not repeat, over planted patches.

Usage: compare_patches.py [GLOB]... [--held-out] [--nanogpt CHECKOUT] [--work FOLDER] [--out JSONL]

The rule was made on bfloat16/patches.yaml. With --held-out it gets those of held_out.yaml, which
must never be used to tune it. CHECKOUT is github.com/karpathy/nanoGPT, without which its
patches are left out. The targets are that 95% of the bugs are `changed`, that 90% of those are
placed rightly, that no harmless patch is red, and that no verdict rests on more than 6 short runs.
It exits with 1 if one is missed. With --tiny it runs one patch for two steps.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from bfloat16 import projects

from harness.execution.session import Session
from harness.git import git
from harness.launchers.forking import ForkingLauncher
from harness.recipe.project import Project
from harness.runs.comparison import Comparison
from harness.tools.compare.comparing import compare_recipes
from harness.tools.compare.request import Request

Patch = dict[str, Any]
CAUGHT, PLACED, MOST_RUNS = 0.95, 0.9, 6
_TRANSFORMERS = (
    *("transformers.modeling_utils", "transformers.generation.utils", "torch.distributed.fsdp"),
    *("transformers.models.auto.modeling_auto", "transformers.processing_utils"),
    "transformers.models.qwen2.modeling_qwen2",
)
# Imported once for all runs on a CPU, since that takes far longer than they train.
PRELOADED = {
    "nanogpt": ("torch._dynamo",),
    "builtin": ("torch._dynamo", *_TRANSFORMERS),
    "trl": (
        "torch._dynamo",
        *_TRANSFORMERS,
        "transformers.trainer",
        "transformers.pipelines",
        "datasets",
        "torch.utils.tensorboard",
    ),
}


def patches_named(globs: Sequence[str], held_out: bool = False) -> list[Patch]:
    every = projects.read_yaml(projects.HERE / ("held_out.yaml" if held_out else "patches.yaml"))
    return [one for one in every if any(fnmatchcase(one["name"], glob) for glob in globs or ["*"])]


def is_placed(patch: Patch, found: Comparison) -> bool:
    """By the module or one of the first five parameters. With no such place, by the stage."""
    if not patch.get("where"):
        return found.stage == patch.get("stage")
    names = [found.where.module or "", *found.where.parameters[:5]] if found.where else []
    return any(fnmatchcase(name, glob) for name in names for glob in patch["where"])


def results(tree: Path, patches: Sequence[Patch], request: Request) -> Iterator[dict[str, Any]]:
    """One trainer's patches, each against the same base, which is cached after the first."""
    with closing(ForkingLauncher()) as launcher:
        launcher.preload("tiny", [sys.executable], PRELOADED[patches[0]["trainer"]])
        for patch in patches:
            git(tree, "checkout", "--", ".")
            projects.edit(tree, patch["edits"])
            started, session = time.monotonic(), Session(Project(tree), launcher)
            [found] = compare_recipes(session, ["tiny"], None, request)
            row = {"name": patch["name"], "kind": patch["kind"], "placed": is_placed(patch, found)}
            row |= found.summary() | {"seconds": time.monotonic() - started}
            cells = [
                row[key]
                for key in ("name", "kind", "status", "finding", "first_step", "stage", "runs")
            ]
            print(*cells, *found.causes[:1], *found.problems[:1], sep=" | ", flush=True)
            yield row


def meets_targets(rows: Sequence[dict[str, Any]]) -> bool:
    bugs, harmless = ([row for row in rows if row["kind"] == kind] for kind in ("bug", "harmless"))
    caught = [row for row in bugs if row["finding"] == "changed"]
    placed, red = (
        sum(row["placed"] for row in caught),
        sum(row["status"] != "pass" for row in harmless),
    )
    most = max(row["runs"] for row in rows)
    print(
        f"{len(caught)} of {len(bugs)} bugs are changed, and {placed} of those are placed rightly."
    )
    print(f"{red} of {len(harmless)} harmless patches did not pass. The most launches were {most}.")
    is_found = len(caught) >= CAUGHT * len(bugs) and placed >= PLACED * len(caught)
    return is_found and not red and most <= MOST_RUNS


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("globs", nargs="*")
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--nanogpt", type=Path)
    parser.add_argument("--work", type=Path, help="keeps the projects and their runs")
    parser.add_argument("--out", type=Path, help="gets a line of JSON for each patch")
    parser.add_argument("--gpus", type=int, default=0, help="for the reference trainer")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    globs = options.globs or ["builtin-default-weight-decay"] * options.tiny
    chosen = patches_named(globs, options.held_out)
    makers = {
        "builtin": lambda tree: projects.builtin(tree, options.gpus, 20 if options.tiny else None),
        "trl": projects.trl,
    }
    if options.nanogpt:
        makers = {"nanogpt": lambda tree: projects.nanogpt(tree, options.nanogpt), **makers}
    request, rows = Request("main", steps=2 if options.tiny else None, max_pairs=0, cost=False), []
    with tempfile.TemporaryDirectory() as scratch:
        for trainer, make in makers.items():
            if patches := [one for one in chosen if one["trainer"] == trainer]:
                if not (tree := (options.work or Path(scratch)).resolve() / trainer).exists():
                    make(tree)
                for row in results(tree, patches, request):
                    rows.append(row)
                    if options.out:
                        options.out.write_text("".join(json.dumps(one) + "\n" for one in rows))
    if not rows:
        sys.exit("No patch was run. Those of nanoGPT need --nanogpt.")
    sys.exit(not meets_targets(rows) and not options.tiny)


if __name__ == "__main__":
    main()
