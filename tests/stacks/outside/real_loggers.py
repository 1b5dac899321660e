"""Logs steps FIRST to LAST through a stack's own logger, with the calls that its trainer makes.

    python real_loggers.py STACK FIRST LAST RUN_DIR VALUE

It runs in the stack's own Python. slime and miles take two optimizer steps for each rollout.
"""

import sys
from argparse import Namespace

stack, first, last, run_dir, value = sys.argv[1:]
steps, value = range(int(first), int(last) + 1), float(value)
args = Namespace(
    use_tensorboard=True,
    use_wandb=False,
    wandb_always_use_train_step=False,
    tb_project_name=None,
    tb_experiment_name=None,
)


def verl():
    from verl.utils.tracking import Tracking

    logger = Tracking("project", "experiment", ["console", "tensorboard"])
    for step in steps:
        logger.log({"critic/score/mean": value}, step)
    logger.finish()


def skyrl():
    from skyrl.train.utils.tracking import Tracking

    logger = Tracking("project", "experiment", "tensorboard")
    for step in steps:
        logger.log({"reward/avg_raw_reward": value}, step, commit=True)
    logger.finish()


def nemo_rl():
    from nemo_rl.utils.logger import Logger, get_next_experiment_dir

    off = dict.fromkeys(("wandb_enabled", "swanlab_enabled", "mlflow_enabled", "monitor_gpus"))
    folder = get_next_experiment_dir(f"{run_dir}/logs")
    logger = Logger(off | {"log_dir": folder, "tensorboard_enabled": True, "tensorboard": {}})
    for step in steps:
        logger.log_metrics({"loss": value}, step, prefix="train")


def on_two_axes(log):
    for step in steps:
        log(args, {"rollout/raw_reward": value, "rollout/step": step}, "rollout/step")
        for update in (2 * step, 2 * step + 1):
            log(args, {"train/grad_norm": value, "train/step": update}, "train/step")


def slime():
    from slime.observability.logging_utils import finish_tracking, log

    on_two_axes(log)
    finish_tracking(args)


def miles():
    from miles.utils.tracking_utils.tracking import finish_tracking, init_tracking, log

    init_tracking(args)
    on_two_axes(log)
    finish_tracking()


globals()[stack.replace("-", "_")]()
