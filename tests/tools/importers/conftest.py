import pytest

from harness.recipe.project import Project
from harness.tools.importers.nemo_rl.suites import import_checkout
from harness.tools.importers.output import write_outcome

HELPER = """\
set -euo pipefail
PROJECT_ROOT=$(git rev-parse --show-toplevel)
EXP_NAME=${EXP_NAME:-$(basename $0 .sh)}
LOG_DIR=/somewhere/$EXP_NAME
exit_if_max_steps_reached() { touch ran; }
if [[ ! -f $CONFIG_PATH ]]; then echo "no config"; exit 1; fi
export PYTHONPATH=$PROJECT_ROOT:${PYTHONPATH:-}
mkdir -p $LOG_DIR
"""
SCRIPT = """\
#!/bin/bash
SCRIPT_DIR=$(dirname "$(realpath "$0")")
source $SCRIPT_DIR/common.env
NUM_NODES=2
STEPS_PER_RUN=40
MAX_STEPS=100
NUM_RUNS=$(( (MAX_STEPS + STEPS_PER_RUN - 1) / STEPS_PER_RUN ))  # rounded up
NUM_MINUTES=90
exit_if_max_steps_reached
cd $PROJECT_ROOT
<before>
uv run examples/run_sft.py --config $CONFIG_PATH \\
    sft.max_num_steps=$MAX_STEPS logger.log_dir=$LOG_DIR logger.tensorboard_enabled=True \\
    checkpointing.checkpoint_dir="$CKPT_DIR" <overrides> \\
    "$@" 2>&1 | tee $RUN_LOG
uv run tests/json_dump_tb_logs.py $LOG_DIR --output_path $JSON_METRICS
if [[ $(jq '.[] | select(.key == "train/loss") | max' $JSON_METRICS) -ge $MAX_STEPS ]]; then
    uv run tests/check_metrics.py $JSON_METRICS \\
        <checks>
    rm -rf "$CKPT_DIR"
fi
<after>
"""


class Upstream:
    """A checkout in NeMo-RL's layout, and a project to import it into."""

    def __init__(self, root):
        self.project, self.checkout = root, root / "checkout"
        self.write("tests/test_suites/llm/common.env", HELPER)

    def write(self, name, text):
        (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (self.checkout / name).write_text(text)

    def raw_script(self, name, text):
        self.write(f"tests/test_suites/llm/{name}.sh", text)
        self.write(f"examples/configs/recipes/llm/{name}.yaml", "cluster: {num_nodes: 2}")

    def script(self, name="sft-tiny.v2", **pieces):
        usual = {"checks": """'mean(data["train/loss"], -6, -1) < 0.5'"""}
        text = SCRIPT
        for piece in ("before", "overrides", "checks", "after"):
            text = text.replace(f"<{piece}>", (usual | pieces).get(piece, ""))
        self.raw_script(name, text)

    def outcome(self):
        return import_checkout(self.checkout, Project(self.project))

    def imported(self, name="sft-tiny.v2"):
        """The recipe as the harness reads it back from its file, and what was left out of it."""
        outcome = self.outcome()
        assert outcome.skipped == []
        write_outcome(outcome, self.project / "recipes")
        [left_out] = [recipe.left_out for recipe in outcome.recipes if recipe.file.stem == name]
        return Project(self.project).catalog.one(name).outline, left_out


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Upstream(tmp_path)
