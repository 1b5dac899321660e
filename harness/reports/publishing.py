"""Publishes run folders to W&B and keeps the links. No failure here reaches a verdict."""

import contextlib
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil
from rich.console import Console

from check_metrics import ConvergeError
from check_metrics.table import say
from harness.files import write_whole
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.reports.wandb_request import request_for
from harness.runs.folder import VERDICT_FILE, read_folder
from harness.runs.masking import masked_record
from harness.runs.record import RunRecord
from harness.runs.store import StoreError, open_store
from harness.secrets import Secrets

LINK = "wandb"
SECONDS_PER_RUN = 300.0
# One run can be at fault by itself. Two in a row are taken for an outage.
FAILURES_TO_STOP = 2
_DESTINATION = re.compile(r"(?:([\w.-]+)/)?([^/\\#?%:\x00-\x1f]{1,128})")
# The client would otherwise describe this machine and not the run's, probe cloud metadata
# addresses to do so, and send its own errors to a third party.
_QUIET = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB__DISABLE_STATS": "true",
    "WANDB__DISABLE_META": "true",
    "WANDB__DISABLE_MACHINE_INFO": "true",
    "WANDB__SAVE_REQUIREMENTS": "false",
    "WANDB_DISABLE_CODE": "true",
    "WANDB_DISABLE_GIT": "true",
    "WANDB_CONSOLE": "off",
    "WANDB_SILENT": "true",
    "WANDB_FINISH_TIMEOUT_RAISES": "true",
}
_TIMEOUTS = {"WANDB_INIT_TIMEOUT": "30", "WANDB_FINISH_TIMEOUT": "240"}
# These would tie what is published to a run of the caller's.
_NOT_INHERITED = ("WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_LAUNCH", "WANDB_CONFIG_PATHS")


class PublishError(ConvergeError):
    """Publishing was asked for in a way that cannot work, or W&B did not take a run."""


class Publisher:
    def __init__(self, project: Project, destination: str, console: Console) -> None:
        """Refuses what can never work, so that it is known before any training."""
        named = _DESTINATION.fullmatch(destination)
        if named is None:
            raise PublishError(
                f"--wandb is {destination!r:.80}. Give PROJECT or ENTITY/PROJECT, "
                "with none of \\ # ? % : in it."
            )
        if (found := importlib.util.find_spec("wandb")) is None or found.origin is None:
            raise PublishError("W&B needs convergence-harness[wandb]. Install it.")
        self._project, self._console, self._store = project, console, open_store(project)
        self._destination = destination
        self._where = {"entity": named[1], "project": named[2], "dir": str(project.home)}
        self._links: dict[str, dict[str, str]] = {}  # by run id

    def linked(self, records: Sequence[RunRecord]) -> list[RunRecord]:
        """Publishes runs that have just ended. Those that W&B took come back with their links."""
        self.publish([Path(record.run_dir) for record in records])
        return [r.model_copy(update={"links": self._links.get(r.id, r.links)}) for r in records]

    def publish(self, folders: Sequence[Path]) -> bool:
        """Whether every run was taken. One that has its link already is left alone."""
        taken = failures = 0
        for folder in folders:
            try:
                self._say(self._publish(folder))
                taken, failures = taken + 1, 0
            except (ConvergeError, OSError) as error:
                self._say(f"{shown(folder)} was not published: {error}", "yellow")
                failures += isinstance(error, PublishError)
            if failures == FAILURES_TO_STOP:
                break
        if taken < len(folders):
            self._say(
                f"W&B lacks {len(folders) - taken} of {len(folders)} runs. The verdicts stand. "
                f"Try again with: converge publish FOLDER --wandb {self._destination}",
                "yellow",
            )
        return taken == len(folders)

    def _publish(self, folder: Path) -> str:
        filed, history = read_folder(folder)
        stored = self._stored(filed.id)
        # The store's verdict is the later one, where attempts were judged together afterwards.
        record = stored or filed
        url = record.links.get(LINK) or filed.links.get(LINK)
        if not url:
            request = request_for(masked_record(record, Secrets()), history, folder)
            request["init"] |= self._where
            self._project.home.mkdir(parents=True, exist_ok=True)
            answer = _ask_client(request)
            if "folder" in answer:
                kept = shown(Path(answer["folder"]))
                return f"{record.recipe}: W&B is offline. Send it with: wandb sync {kept}"
            url = answer["url"]
        links = self._links[record.id] = record.links | {LINK: url}
        linked = filed.model_copy(update={"links": links})
        write_whole(folder / VERDICT_FILE, linked.model_dump_json(indent=2) + "\n")
        if stored and stored.links != links:
            linked = stored.model_copy(update={"links": links})
            self._store.save(linked, self._store.history(stored.id))
        return f"{record.recipe}: {url}"

    def _stored(self, run_id: str) -> RunRecord | None:
        try:
            return self._store.records([run_id])[0]
        except StoreError:
            return None

    def _say(self, text: str, style: str = "") -> None:
        say(self._console, text, style)


def _ask_client(request: dict[str, Any]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    # The client reads config-defaults.yaml from wherever it runs. Its output goes to a file, since
    # a pipe would stay open for as long as the client's own service lives.
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile() as printed:
        client = subprocess.Popen(
            [sys.executable, "-m", "harness.reports.wandb_client"],
            cwd=empty,
            env=_TIMEOUTS | inherited | _QUIET,
            stdin=subprocess.PIPE,
            stdout=printed,
            stderr=subprocess.DEVNULL,
        )
        try:
            client.communicate(json.dumps(request, default=str).encode(), SECONDS_PER_RUN)
        except subprocess.TimeoutExpired:
            raise PublishError(f"W&B gave no answer in {SECONDS_PER_RUN:g} seconds.") from None
        finally:
            _end(client)
        printed.seek(0)
        last_line = printed.read().strip().rpartition(b"\n")[2]
    try:
        answer: dict[str, str] = json.loads(last_line)
    except ValueError:
        raise PublishError(f"The W&B client died with status {client.returncode}.") from None
    if not (answer.get("url") or answer.get("folder")):
        raise PublishError(f"{answer.get('error', 'W&B gave no address').rstrip('.')}.")
    return answer


def _end(client: subprocess.Popen[bytes]) -> None:
    if client.poll() is None:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(client.pid).children(recursive=True):
                child.kill()
        client.kill()
        client.wait()
