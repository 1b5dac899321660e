"""Fetches what a failed job left in the logs of Ray's nodes, before they go with the nodes."""

import contextlib
import re
import time
from pathlib import Path

from harness.files import write_whole
from harness.launchers.base import LauncherError
from harness.launchers.ray_jobs.api import JobsApi

LINES = 200  # from the end of each file
FILES_PER_NODE = 20
MAX_SECONDS = 60.0


def save_node_logs(api: JobsApi, ray_job_id: str, folder: Path) -> None:
    """One file for each node: its raylet's output, and the errors of this job's workers."""
    deadline = time.monotonic() + MAX_SECONDS
    with contextlib.suppress(LauncherError, OSError):
        for node in api.nodes():
            parts = []
            # A node that does not answer must not cost us the others' logs.
            with contextlib.suppress(LauncherError):
                if time.monotonic() > deadline:
                    return
                workers = api.log_names(node, f"worker-*-{ray_job_id}-*.err")
                for name in ["raylet.out", *workers[:FILES_PER_NODE]]:
                    parts.append(f"==> {name} <==\n{api.log_tail(node, name, LINES)}\n")
            if parts:
                name = re.sub(r"[^\w.-]", "_", f"node-{node.address}-{node.id[:8]}")
                write_whole(folder / f"{name}.log", "".join(parts))
