"""Logs runs to a real `mlflow server`, reads them back, and prints what was read as JSON.

It is run in a network namespace of its own, in an empty folder.
"""

import fcntl
import json
import math
import os
import signal
import socket
import struct
import subprocess
import sys
import time

from mlflow import MlflowClient
from mlflow.entities import Metric

from check_metrics import SourceError, load
from check_metrics.readers.services import mlflow_service, runs_at

PORT = 5000
SET_INTERFACE_FLAGS, UP = 0x8914, 1


def log_runs(client):
    experiment = client.create_experiment("rl/nightly")
    tags = {"mlflow.source.git.commit": "c" * 40, "mlflow.source.git.branch": "main"}
    ids = []
    for day, status in enumerate(["FINISHED", "FAILED", "FINISHED"]):
        start = 1_800_000_000_000 + day * 86_400_000
        ids.append(run_id := client.create_run(experiment, start, tags, f"day{day}").info.run_id)
        # It got to step 5, and was then started again from step 3.
        steps = [(1, 1), (2, 2), (3, 9), (4, 9), (5, 9), (3, 3), (4, 4)]
        points = [Metric("train/reward", v, start + n, s) for n, (s, v) in enumerate(steps)]
        points += [Metric("kl", math.nan, start, 1), Metric("kl", -math.inf, start + 1, 2)]
        client.log_batch(run_id, points)
        client.log_param(run_id, "seed", day)
        client.set_terminated(run_id, status, start + 60_000)
    return ids


def read(source):
    try:
        history = load(source)
    except SourceError as error:
        return str(error)
    return {"metrics": history.to_dict(), "problems": history.problems}


def wait_for(server):
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", PORT)) == 0:
                return
        time.sleep(0.1)
    sys.exit("The server did not start.")


def main():
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    options = f"--backend-store-uri sqlite:///mlflow.db --port {PORT} --workers 1".split()
    command = [sys.executable, "-m", "mlflow", "server", *options]
    server = subprocess.Popen(command, stdout=sys.stderr, start_new_session=True)
    try:
        in_files = log_runs(MlflowClient(f"file://{os.path.realpath('mlruns')}"))
        answers = {"unset": read("mlflow://rl/nightly")}
        wait_for(server)
        os.environ["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{PORT}"
        ids = log_runs(MlflowClient())
        mlflow_service.RUNS_PER_PAGE = 2
        answers |= {
            "by id": read(f"mlflow://{ids[0]}"),
            "by name": read("mlflow://rl/nightly/day0"),
            "failed": read(f"mlflow://1/{ids[1]}"),
            "files": read(next(entry.path for entry in run_folders() if entry.name == in_files[0])),
            "all files": read("mlruns"),
            "misspelt": read("mlflow://rl/nightly/day7"),
            "absent": read(f"mlflow://{'0' * 32}"),
            "listed": [
                [run.name, run.commit, run.branch, run.seconds, run.settings]
                for run in runs_at("mlflow://rl/nightly")
            ],
        }
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    os.environ["MLFLOW_TRACKING_URI"] = f"http://me:hunter2@127.0.0.1:{PORT + 1}"
    os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
    print(json.dumps(answers | {"down": read(f"mlflow://{ids[0]}")}))


def run_folders():
    return (entry for experiment in os.scandir("mlruns") for entry in os.scandir(experiment))


if __name__ == "__main__":
    main()
