"""An SGLang server that lives as long as the sampler that started it."""

import os
import secrets
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from harness.trainer.config import TrainerConfig
from harness.trainer.errors import TrainerError
from harness.trainer.requirements import sglang_python

LOOPBACK = "127.0.0.1"

# SGLang's own CPU kernels need Intel AMX. With these it runs on any CPU.
_CPU_OPTIONS = {
    "--device": "cpu",
    "--dtype": "float32",
    "--model-impl": "transformers",
    "--attention-backend": "torch_native",
    "--sampling-backend": "pytorch",
    "--max-total-tokens": "16384",
    "--max-running-requests": "128",
}
_CPU_FLAGS = ["--disable-overlap-schedule"]
_GPU_OPTIONS = {"--dtype": "bfloat16"}
_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "SGLANG_HOST_IP": LOOPBACK,  # or it looks up a route to an outside address
    "GLOO_SOCKET_IFNAME": "lo",
}


class SglangServer:
    """Returns at once; a client waits for it. It stays in our process group, to die with us."""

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
            **(_GPU_OPTIONS if config.gpus else _CPU_OPTIONS),
        }
        command = [
            *(sglang_python(config), "-m", "sglang.launch_server"),
            *(word for option in options.items() for word in option),
            *([] if config.gpus else _CPU_FLAGS),
            *(["--skip-tokenizer-init"] if text_only else []),
            *config.sglang.args,  # last, so that they win
        ]
        # The server's interpreter may have another torch, which our import path would shadow.
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        with self._log_file.open("w") as log:
            self._process = subprocess.Popen(
                command,
                env=inherited | _ENVIRONMENT,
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


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
