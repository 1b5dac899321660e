"""Ray's Jobs REST API.

Ray's own client sets no timeouts, and lets RAY_ADDRESS replace the address that it is given.
"""

import http.client
import json
import os
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from harness.launchers.base import LauncherError

ANSWER_SECONDS = 60
_MOST_NODES = 10_000


class Refused(LauncherError):
    """Ray understood the request, and would refuse it again."""


class JobsApi:
    def __init__(self, address: str) -> None:
        self.address = address.rstrip("/")

    def jobs(self) -> dict[str, dict[str, Any]]:
        return {job["submission_id"]: job for job in self._call("GET", "jobs/", expect=list)}

    def submit(self, request: dict[str, Any]) -> None:
        self._call("POST", "jobs/", json.dumps(request).encode())

    def stop(self, submission: str) -> None:
        self._call("POST", f"jobs/{submission}/stop")

    def delete(self, submission: str) -> None:
        self._call("DELETE", f"jobs/{submission}")

    def logs(self, submission: str) -> str:
        return str(self._call("GET", f"jobs/{submission}/logs", expect=dict).get("logs", ""))

    def gpus_by_node(self) -> list[int]:
        answer = self._call("GET", f"v0/nodes?limit={_MOST_NODES}", expect=dict)
        try:
            alive = [
                node for node in answer["data"]["result"]["result"] if node["state"] == "ALIVE"
            ]
            return [int(node["resources_total"].get("GPU", 0)) for node in alive]
        except (KeyError, TypeError):
            raise LauncherError(f"Ray at {self.address} lists no nodes. Set ray.gpus.") from None

    def upload(self, name: str, archive: bytes) -> str:
        """The URI of the archive. Asking for one that is there already keeps it there longer."""
        try:
            self._call("GET", f"packages/gcs/{name}")
        except Refused:
            self._call("PUT", f"packages/gcs/{name}", archive)
        return f"gcs://{name}"

    def _call(self, method: str, path: str, body: bytes | None = None, expect: Any = None) -> Any:
        request = urllib.request.Request(f"{self.address}/api/{path}", body, method=method)
        request.add_header("Content-Type", "application/json")
        if token := _token():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        try:
            with urllib.request.urlopen(request, timeout=ANSWER_SECONDS) as response:
                content = response.read()
            answer = json.loads(content) if expect else None
        except urllib.error.HTTPError as error:
            raise self._explained(error) from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise LauncherError(f"Ray does not answer at {self.address}: {cause}.") from None
        except ValueError:
            answer = None
        if expect and not isinstance(answer, expect):
            raise LauncherError(f"{self.address} is not Ray's dashboard. Correct ray.address.")
        return answer

    def _explained(self, error: urllib.error.HTTPError) -> LauncherError:
        with error:
            # The body is often a traceback, whose last line is the cause.
            said = error.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
        message = f"Ray at {self.address} answered {error.code}: {said.rstrip('.')}."
        if error.code in (401, 403):
            message += " Set RAY_AUTH_MODE=token, and the cluster's token in RAY_AUTH_TOKEN."
        return Refused(message) if error.code < 500 else LauncherError(message)


def _token() -> str | None:
    """From where Ray's own tools take it."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() != "token":
        return None
    if token := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return token
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    try:
        return path.read_text().strip()
    except OSError:
        return None
