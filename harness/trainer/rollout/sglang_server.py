"""An SGLang server that lives as long as the sampler that started it."""

import os
import secrets
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from harness.trainer.config import TrainerConfig
from harness.trainer.errors import TrainerError
from harness.trainer.process import user_home
from harness.trainer.requirements import sglang_python

LOOPBACK = "127.0.0.1"

# SGLang's own CPU kernels need Intel AMX. With these it runs on any CPU.
_CPU_OPTIONS = {
    "--device": "cpu",
    "--model-impl": "transformers",
    "--attention-backend": "torch_native",
    "--sampling-backend": "pytorch",
    "--max-total-tokens": "16384",
    "--max-running-requests": "128",
}
_CPU_FLAGS = ["--disable-overlap-schedule"]
_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "SGLANG_HOST_IP": LOOPBACK,  # or it looks up a route to an outside address
    "GLOO_SOCKET_IFNAME": "lo",
}


class SglangServer:
    """Starts the server and does not wait for it. Being in our process group, it dies with us."""

    def __init__(self, config: TrainerConfig, model_folder: Path, text_only: bool) -> None:
        port = _free_port()
        self.url = f"http://{LOOPBACK}:{port}"
        self.admin_key = secrets.token_hex(16)
        self._log_file = config.run_dir / f"sglang-{port}.log"
        options = {
            "--model-path": str(model_folder),
            "--host": LOOPBACK,
            "--port": str(port),
            "--admin-api-key": self.admin_key,
            "--grammar-backend": "none",
            "--load-format": "dummy",  # it is sent weights before it is asked for anything
            "--dtype": server_dtype(config),
            **({} if config.gpus else _CPU_OPTIONS),
        }
        # Not resolved: a virtual environment's interpreter is a link to one outside it.
        python = Path(shutil.which(sglang_python(config)) or sglang_python(config)).absolute()
        command = [
            *(str(python), "-m", "sglang.launch_server"),
            *(word for option in options.items() for word in option),
            *([] if config.gpus else _CPU_FLAGS),
            *(["--skip-tokenizer-init"] if text_only else []),
            *config.sglang.args,  # last, so that they win
        ]
        with self._log_file.open("w") as log:
            self._process = subprocess.Popen(
                command,
                env=_environment(python),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def check_alive(self) -> None:
        if (status := self._process.poll()) is None:
            return
        lines = self._log_file.read_text(errors="replace").strip().splitlines() or ["no output"]
        # The scheduler's exception is the cause. What follows it is the shutdown.
        cause = next((line for line in reversed(lines) if "Error: " in line), lines[-1])
        raise TrainerError(
            f"the SGLang server ended with status {status}: {cause.strip()[:300]} "
            f"(see {self._log_file})"
        )

    def stop(self) -> None:
        if self._process.poll() is not None:
            return
        server = psutil.Process(self._process.pid)
        for process in [server, *server.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()  # it holds nothing worth a slow shutdown
        self._process.wait()


def server_dtype(config: TrainerConfig) -> str:
    return config.sglang.layout.dtype or ("bfloat16" if config.gpus else "float32")


def _environment(python: Path) -> dict[str, str]:
    # The server's interpreter may have another torch, which our import path would shadow.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # It compiles kernels with its own environment's ninja, and keeps them under HOME.
    path = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    return inherited | _ENVIRONMENT | {"PATH": path, "HOME": user_home()}


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
