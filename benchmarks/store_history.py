"""How long `converge history RECIPE` takes with 100,000 stored runs, start-up included.

Usage: store_history.py [URL]    an empty database; a temporary SQLite file by default
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness.recipe.project import Project
from harness.runs.folder import read_folder
from harness.runs.store import open_store

RECIPES, NIGHTS, REPEATS = 250, 400, 7
CONVERGE = [sys.executable, "-m", "harness"]
TRAINER = """
import json, sys
json.dump({"reward": {step: step / 20 for step in range(1, 21)}}, open(sys.argv[1], "w"))
"""
RECIPE = """
stack: command
command: ["{{ python }}", train.py, "{{ run_dir }}/log.json"]
metrics: log.json
checks: ['mean(data["reward"], last=5) > 0.5']
"""


def fill_store() -> None:
    """Copies of one real run, as if many recipes had run for many nights."""
    Path("train.py").write_text(TRAINER)
    Path("one.yaml").write_text(RECIPE)
    subprocess.run([*CONVERGE, "run", "one.yaml"], check=True, capture_output=True)
    record, history = read_folder(next(Path(".converge/runs/one").iterdir()))
    store = open_store(Project())
    for night in range(NIGHTS):
        started = datetime.now(UTC) - timedelta(days=night)
        changes = (
            {"id": uuid.uuid4().hex, "recipe": f"recipe-{number}", "started": started}
            for number in range(RECIPES)
        )
        store.save_all((record.model_copy(update=change), history) for change in changes)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["CONVERGE_HOME"] = ".converge"
        os.environ["CONVERGE_STORE"] = sys.argv[1] if len(sys.argv) > 1 else "store.sqlite"
        fill_store()
        for options in ([], ["--csv"], ["--json"]):
            times = []
            for _ in range(REPEATS):
                started = time.perf_counter()
                command = [*CONVERGE, "history", "recipe-7", *options]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
                times.append(time.perf_counter() - started)
            print(f"history {' '.join(options):8} median {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
