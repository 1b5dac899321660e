"""A private Ray cluster that listens on loopback and contacts nothing."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.trainer.errors import TrainerError
from harness.trainer.process import USER_HOME_VARIABLE, user_home

# Ray's socket paths add about 65 bytes to its folder, and must fit in 107.
_LONGEST_TEMP_ROOT = 24


@contextmanager
def local_ray(gpus: int) -> Iterator[None]:
    """Start Ray for the length of the block. It must not have been imported with other settings."""
    root = tempfile.gettempdir()
    root = root if len(root) <= _LONGEST_TEMP_ROOT else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="ray-", dir=root, ignore_cleanup_errors=True) as scratch,
        _environment(_private_settings(Path(scratch))),
    ):
        import ray

        if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise TrainerError(
                "ray was imported before the trainer could keep it on loopback. Import it inside "
                "the function that needs it, or set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0."
            )
        try:
            ray.init(
                address="local",
                include_dashboard=False,
                num_cpus=0,  # our actors reserve none, and Ray would start an idle worker for each
                num_gpus=gpus,
                resources={"TPU": 0},  # or Ray asks the cloud's metadata server for them
                logging_level=logging.WARNING,
                _temp_dir=scratch,
            )
            yield
        finally:
            ray.shutdown()


def _private_settings(scratch: Path) -> dict[str, str | None]:
    # Ray asks cloud metadata addresses about its host unless it finds this file in HOME.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return {
        "HOME": str(scratch),
        USER_HOME_VARIABLE: user_home(),
        "HF_HOME": os.environ.get("HF_HOME") or str(cache / "huggingface"),
        "PYTHONPATH": os.pathsep.join(sys.path),  # actors import the parts that this process did
        "RAY_ADDRESS": None,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
        "RAY_IGNORE_UNHANDLED_ERRORS": "1",  # the first failure is reported, and ends the run
        "RAY_worker_niceness": "0",  # or other work on the machine starves the actors
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }


@contextmanager
def _environment(settings: dict[str, str | None]) -> Iterator[None]:
    def apply(values: dict[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in settings}
    apply(settings)
    try:
        yield
    finally:
        apply(before)
