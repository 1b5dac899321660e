"""What NeMo-RL's scripts have in common. Paths are relative to the checkout, where runs start."""

import posixpath
import re
from pathlib import PurePosixPath

from harness.stacks.checkout import CHECKPOINTS, LOGS
from harness.tools.importers.bash_words import Scope, Symbol, Word, known, with_defaults

SUITES_FOLDER = "tests/test_suites"
CONFIGS_FOLDER = "examples/configs/recipes"
DEFAULT_GPUS = 8

RUN_DIR = Symbol("run_dir", "RUN_DIR")
METRICS_FILE: Word = (RUN_DIR, "/metrics.json")
RUN_LOG: Word = (RUN_DIR, "/run.log")
CHECKPOINT_FOLDER: Word = (RUN_DIR, f"/{CHECKPOINTS}")
LOG_FOLDER: Word = (RUN_DIR, f"/{LOGS}")

# What stands for each symbol, and for some variables, in the bash of `setup` and `after`.
IN_BASH = {"run_dir": "$CONVERGE_RUN_DIR", "max_steps": "\0max_steps\0"}
DEFINED_IN_BASH = {
    "PROJECT_ROOT": "$PWD",
    "JSON_METRICS": "$CONVERGE_RUN_DIR/tensorboard.json",  # metrics.json is the harness's own
}

# These become keys of the recipe, so they are neither environment nor lost.
BOOKKEEPING = {
    "NUM_NODES",
    "GPUS_PER_NODE",
    "STEPS_PER_RUN",
    "MAX_STEPS",
    "NUM_RUNS",
    "NUM_MINUTES",
    "EXP_NAME",
    "SCRIPT_DIR",
}

DIFFERENCES = [
    "A run that stops before its last step is incomplete. Most scripts exit 0 unchecked.",
    "`seed` is the config's, at which the bounds were set. Without it, each run draws a new one.",
    "`setup` and `after` hold the script's own commands. If one fails, the run is incomplete.",
    "Checkpoints stay in the run's folder. Most scripts delete them after a pass.",
]


def set_by(helper: str, scope: Scope) -> dict[str, Word]:
    """The variables that a shared file works out with commands, which are not run here."""
    script = PurePosixPath(known(scope.value("0")) or "").stem
    if posixpath.basename(helper) == "common-tq.env":
        return {"TQ_EXP_NAME": (script,), "BASE_RECIPE": (re.sub(r"-tq_[a-z]+$", "", script),)}
    if posixpath.basename(helper) != "common.env":
        return {}
    name, folder = (
        known(with_defaults(scope.value("EXP_NAME"))) or script,
        posixpath.dirname(helper),
    )
    return {
        "SCRIPT_DIR": (folder,),
        "PROJECT_ROOT": (".",),
        "EXP_NAME": (name,),
        "EXP_DIR": (RUN_DIR,),
        "LOG_DIR": LOG_FOLDER,
        "CKPT_DIR": CHECKPOINT_FOLDER,
        "JSON_METRICS": METRICS_FILE,
        "RUN_LOG": RUN_LOG,
        "CONFIG_PATH": (f"{folder.replace(SUITES_FOLDER, CONFIGS_FOLDER, 1)}/{name}.yaml",),
    }
