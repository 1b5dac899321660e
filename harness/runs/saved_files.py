"""Which files a side's run saved, and what they hold. It is noted once, as the run ends."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from check_metrics.versioned import StoredFileError
from harness.files import read_stored, write_whole
from harness.runs.file_kinds import is_build_output
from harness.runs.folder import METRICS_FILE, RECIPE_FILE, VERDICT_FILE
from harness.runs.masking import secrets_of
from harness.runs.plan import RunPlan
from harness.runs.relocation import run_tree_of
from harness.runs.trace import Value

FILE = "files-seen.json"
ROLLOUTS = "recorded-rollouts"
MAX_FILES = 20_000
# What launchers, the probe and trackers write, and logs. Their words and times always differ.
_NOT_SAVED = re.compile(
    r"(.*/)?(\.[^/]+|__pycache__|[^/]*\.(egg|dist)-info|wandb|mlruns|swanlog|logs?)/.*"
    r"|(probe|probe-code|recorded-rollouts|slurm|ray|build)/.*|packages\.txt|metrics\.original\.json"
    r"|(.*/)?(\.[^/]*|[^/]*\.(log|out|err|pid|lock|pyc)(\.\d+)?|[^/]*tfevents[^/]*|std(out|err)"
    r"|([^/]*[\W_])?logs?([\W_\d][^/]*)?\.txt)"
)
_TIME = re.compile(
    r"(?<!\d)20\d\d-?[01]\d-?[0-3]\d([T _/-][0-2]\d[:-]?\d\d([:-]?\d\d(\.\d+)?)?)?(?!\d)"
)


class FilesSeen(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    format_version: int = 1
    read: list[str] = []  # of its own tree
    withheld: dict[str, str] = {}  # the ignored paths that it was not given, and why
    saved: dict[str, dict[str, Value]] | None = None  # None if they could not be seen


def write_files_seen(plan: RunPlan, seen: FilesSeen, in_tree: Mapping[str, Path] | None) -> None:
    """`in_tree` holds what the run wrote in its tree, or is None if its files are elsewhere."""
    if in_tree is not None:
        found = [*_in_run_folder(plan), *in_tree.items()]
        files = [
            (n, path) for n, path in found if not (_NOT_SAVED.fullmatch(n) or is_build_output(n))
        ]
        if len(files) <= MAX_FILES:
            seen = seen.model_copy(update={"saved": _contents(files, plan)})
    write_whole(plan.run_dir / FILE, seen.model_dump_json())


def read_files_seen(run_dir: Path) -> FilesSeen:
    try:
        return read_stored(run_dir / FILE, FilesSeen, "Delete it.")
    except StoredFileError:
        return FilesSeen()


def _contents(files: list[tuple[str, Path]], plan: RunPlan) -> dict[str, dict[str, Value]]:
    """A trainer may keep a copy of its source or its config. The diff has what changed in that."""
    if not files:
        return {}
    from harness.runs.saved_values import values_in  # It imports numpy.

    tree, plain = plan.template.tree, _plain_for(plan)
    assert tree is not None
    namesakes = defaultdict(list)
    for name in tree.files:
        namesakes[name.rpartition("/")[2]].append(tree.copy / name)

    def is_copied(path: Path) -> bool:
        sources = (one for one in namesakes[path.name] if one.is_file() and path.is_file())
        return any(filecmp.cmp(path, source, shallow=False) for source in sources)

    return {
        plain(name): {"": "a copy from its tree"} if is_copied(path) else values_in(path, plain)
        for name, path in sorted(files)
    }


def _in_run_folder(plan: RunPlan) -> Iterator[tuple[str, Path]]:
    """Its metrics are compared as metrics."""
    run_dir = plan.run_dir.resolve()
    ours = {FILE, METRICS_FILE, RECIPE_FILE, VERDICT_FILE, *plan.job.files}
    metrics = [plan.metrics_path, run_dir / (plan.recipe.after_metrics or FILE)]
    for folder, _, names in os.walk(run_dir):
        for path in (Path(folder, name) for name in names):
            name = str(path.relative_to(run_dir))
            is_log = path.suffix in (".csv", ".tsv", ".jsonl", ".ndjson", ".wandb")
            is_metrics = path in metrics or (is_log and any(map(path.is_relative_to, metrics)))
            if not (name in ours or is_metrics) and path.is_file():
                yield name, path


def _plain_for(plan: RunPlan) -> Callable[[str], str]:
    """A saved config or model card names the run's folder, its commit and the time."""
    tree, secrets = plan.template.tree, secrets_of(plan.recipe)
    assert tree is not None
    own = {str(run_tree_of(tree, plan.run_dir)): "TREE", str(tree.copy): "TREE"}
    own |= {str(plan.run_dir): "RUN_DIR", plan.run_dir.name: "RUN"}
    places = re.compile("|".join(map(re.escape, own)))
    commit = tree.commit or tree.checked_out or ""

    def plain(text: str) -> str:
        if commit and commit[:7] in text:
            text = re.sub(f"{commit[:7]}[0-9a-f]*(-dirty)?", "COMMIT", text)
        if len(text) < 8:
            return text
        return secrets.mask(_TIME.sub("TIME", places.sub(lambda found: own[found[0]], text)))

    return plain
