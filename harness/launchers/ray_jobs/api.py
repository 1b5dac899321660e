"""Ray's Jobs REST API.

Ray's own client sets no timeouts, and lets RAY_ADDRESS replace the address that it is given.
"""

import http.client
import json
import os
import re
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import ConfigError
from harness.launchers.base import LauncherError
from harness.recipe.site.clusters import HEADER_NAME, VARIABLE_IN_HEADER

ANSWER_SECONDS = 60
_MOST_NODES = 10_000
_TRY_AGAIN = (408, 425, 429)


class Refused(LauncherError):
    """Ray understood the request, and would refuse it again."""


class Busy(LauncherError):
    """Ray or its proxy answered, and may take the same request later."""


@dataclass(frozen=True)
class RayNode:
    id: str
    address: str
    resources: Mapping[str, float]

    @property
    def gpus(self) -> int:
        return int(self.resources.get("GPU", 0))

    @property
    def gpu_models(self) -> set[str]:
        labels = (name.partition(":") for name in self.resources)
        return {model for kind, _, model in labels if kind == "accelerator_type"}


class JobsApi:
    def __init__(self, address: str, headers: Mapping[str, str] | None = None) -> None:
        self.address = address.rstrip("/")
        self._configured_headers = headers or {}
        self._opener = urllib.request.build_opener()

    def jobs(self) -> dict[str, dict[str, Any]]:
        return {job["submission_id"]: job for job in self._call("GET", "jobs/", expect=list)}

    def submit(self, request: dict[str, Any]) -> None:
        """Ray takes each submission id only once, so this is safe to repeat."""
        try:
            self._call("POST", "jobs/", json.dumps(request).encode())
        except LauncherError as error:
            if f"{request['submission_id']} already exists" not in str(error):
                raise

    def stop(self, submission: str) -> None:
        self._call("POST", f"jobs/{submission}/stop")

    def delete(self, submission: str) -> None:
        self._call("DELETE", f"jobs/{submission}")

    def logs(self, submission: str) -> str:
        return str(self._call("GET", f"jobs/{submission}/logs", expect=dict).get("logs", ""))

    def nodes(self) -> list[RayNode]:
        """Those that are alive."""
        answer = self._call("GET", f"v0/nodes?limit={_MOST_NODES}", expect=dict)
        try:
            return [
                RayNode(node["node_id"], node["node_ip"], node["resources_total"])
                for node in answer["data"]["result"]["result"]
                if node["state"] == "ALIVE"
            ]
        except (KeyError, TypeError):
            raise Refused(f"Ray at {self.address} lists no nodes. Set ray.gpus.") from None

    def log_names(self, node: RayNode, glob: str) -> list[str]:
        query = urllib.parse.urlencode({"node_id": node.id, "glob": glob})
        answer = self._call("GET", f"v0/logs?{query}", expect=dict)
        by_kind = (answer.get("data") or {}).get("result") or {}
        return sorted(name for names in by_kind.values() for name in names)

    def log_tail(self, node: RayNode, name: str, lines: int) -> str:
        query = urllib.parse.urlencode({"node_id": node.id, "filename": name, "lines": lines})
        return self._fetch("GET", f"v0/logs/file?{query}").decode(errors="replace")

    def upload(self, name: str, archive: bytes) -> str:
        """The URI of the archive. Asking for one that is there already keeps it there longer."""
        try:
            self._call("GET", f"packages/gcs/{name}")
        except Refused:
            self._call("PUT", f"packages/gcs/{name}", archive)
        return f"gcs://{name}"

    def _call(self, method: str, path: str, body: bytes | None = None, expect: Any = None) -> Any:
        content = self._fetch(method, path, body)
        try:
            answer = json.loads(content) if expect else None
        except ValueError:
            answer = None
        if expect and not isinstance(answer, expect):
            raise Refused(
                f"{self.address} is not Ray's dashboard. Correct ray.address, or, if this is a "
                "proxy's login page, set ray.headers."
            )
        return answer

    def _fetch(self, method: str, path: str, body: bytes | None = None) -> bytes:
        request = urllib.request.Request(f"{self.address}/api/{path}", body, method=method)
        request.add_header("Content-Type", "application/json")
        headers = _headers(self._configured_headers)
        for name, value in headers.items():
            request.add_unredirected_header(name, value)  # A redirect must not pass them on.
        try:
            with self._opener.open(request, timeout=ANSWER_SECONDS) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            raise self._explained(error, headers) from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise LauncherError(f"Ray does not answer at {self.address}: {cause}.") from None

    def _explained(self, error: urllib.error.HTTPError, headers: dict[str, str]) -> LauncherError:
        with error:
            body = error.read().decode(errors="replace")
        # The body is often a traceback, whose last line is the cause. A proxy may quote headers.
        said = body.strip().rstrip(".").strip().rpartition("\n")[2]
        for secret in {word for value in headers.values() for word in re.split("[ =;]", value)}:
            said = said.replace(secret, "***") if len(secret) > 6 else said
        message = f"Ray at {self.address} answered {error.code}: {said[:300].rstrip('.')}."
        if error.code in (401, 403):
            message += (
                " Set RAY_AUTH_MODE=token and the cluster's token in RAY_AUTH_TOKEN, or what its "
                "proxy asks for in ray.headers."
            )
        # The dashboard passes on a job agent's 400 as a 500 of its own.
        is_final = error.code < 500 or "failed with status code 400" in body
        return Refused(message) if is_final and error.code not in _TRY_AGAIN else Busy(message)


def _headers(configured: Mapping[str, str]) -> dict[str, str]:
    """Those of RAY_JOB_HEADERS, as `ray job` reads it, then the site's, then Ray's own token."""
    try:
        headers = {**json.loads(os.environ.get("RAY_JOB_HEADERS") or "{}")}
    except (ValueError, TypeError):
        raise ConfigError(
            'RAY_JOB_HEADERS must be a JSON object, as in {"X-Team": "rl"}.'
        ) from None
    headers |= {name: VARIABLE_IN_HEADER.sub(_variable, text) for name, text in configured.items()}
    headers = {name.title(): str(value).strip() for name, value in headers.items()}
    if token := _token():
        # Ray reads the second where a proxy has taken the first for itself.
        name = "X-Ray-Authorization" if "Authorization" in headers else "Authorization"
        headers.setdefault(name, f"Bearer {token}")
    for name, value in headers.items():
        if not (HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise ConfigError(f"The header {name!r:.40} for Ray must be one line of ASCII text.")
    return headers


def _variable(reference: re.Match[str]) -> str:
    name = reference[1] or reference[2]
    if not (value := os.environ.get(name, "").strip()):
        raise Refused(f"ray.headers needs the environment variable {name}. Set it.")
    return value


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
