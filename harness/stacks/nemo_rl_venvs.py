"""Runs `python ARGUMENTS`, with NeMo-RL's workers pointed at environments that fit this checkout.

    python nemo_rl_venvs.py ARGUMENTS...

NeMo-RL reuses a worker's environment for as long as it exists, so a new lock file or submodule
would train with the old packages. Its switch to rebuild them would delete what other runs use.
This file is copied into the run folder, since the trainer's Python may not have the harness.
"""

import hashlib
import json
import os
import runpy
import sys
from pathlib import Path

VARIABLE = "NEMO_RL_VENV_DIR"
IN_CONTAINER = Path("/opt/nemo_rl_container_fingerprint")


def fingerprint_of(checkout: Path) -> dict[str, str]:
    """NeMo-RL's own account of its dependencies. An old commit has only the files."""
    script = checkout / "tools" / "generate_fingerprint.py"
    if script.exists():
        return dict(runpy.run_path(str(script))["generate_fingerprint"]())
    files = filter(Path.exists, (checkout / "pyproject.toml", checkout / "uv.lock"))
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def venvs_for(checkout: Path) -> Path:
    """A container's ready-made ones serve if it was built from the same dependencies."""
    usual = Path(os.environ.get(VARIABLE, checkout / "venvs"))
    fingerprint = fingerprint_of(checkout)
    if IN_CONTAINER.exists() and json.loads(IN_CONTAINER.read_text()) == fingerprint:
        return usual
    # The submodules are installed as editable, so an environment belongs to one checkout.
    key = json.dumps([str(checkout), fingerprint], sort_keys=True)
    return usual / hashlib.sha256(key.encode()).hexdigest()[:12]


if __name__ == "__main__":
    # NeMo-RL hands the driver's environment to its workers.
    os.environ[VARIABLE] = str(venvs_for(Path.cwd()))
    options = sys.orig_argv[1 : -len(sys.argv)]
    os.execv(sys.executable, [sys.executable, *options, *sys.argv[1:]])
