"""The few HTTP calls that we make to an SGLang server. The trainer never imports SGLang."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx

from harness.trainer.errors import TrainerError, one_line

GENERATE_ATTEMPTS = 3
PAUSE_S = 0.5


class SglangClient:
    """`check_alive` raises if the server is known to be gone, with a better cause than ours."""

    def __init__(
        self,
        url: str,
        admin_key: str | None,
        timeout: float,
        check_alive: Callable[[], None] = lambda: None,
    ) -> None:
        self.url = url
        self._timeout = timeout
        self._check_alive = check_alive
        headers = {"Authorization": f"Bearer {admin_key}"} if admin_key else {}
        # A proxy from the environment would be sent the key, and cannot reach loopback anyway.
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=False)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + self._timeout
        while True:
            self._check_alive()
            try:
                reply = self._http.get("/health_generate")
            except httpx.TransportError as error:
                state = one_line(error)
            else:
                if reply.status_code != httpx.codes.SERVICE_UNAVAILABLE:  # 503 while it starts
                    self._raise_for_status(reply)
                    return
                state = "still starting"
            if time.monotonic() > deadline:
                raise TrainerError(
                    f"SGLang at {self.url} was not ready within {self._timeout:g} s ({state}). "
                    "Check sglang.url, or raise sglang.timeout."
                )
            time.sleep(PAUSE_S)

    def generate(self, request: dict[str, Any]) -> list[dict[str, Any]]:
        """A flat list of outputs, grouped by prompt. Asking twice does no harm, so it retries."""
        outputs = self._post("/generate", request, GENERATE_ATTEMPTS)
        return outputs if isinstance(outputs, list) else [outputs]

    def update_weights(self, folder: Path, version: int) -> None:
        # Without a format, a server that started on dummy weights would refuse to read any.
        request = {"model_path": str(folder), "load_format": "auto", **_label(version)}
        self._update("/update_weights_from_disk", request)

    def update_tensors(self, buckets: list[list[str]], version: int) -> None:
        """Each bucket has a pickled list of named tensors for each of the server's ranks."""
        self._update("/begin_weight_update", {})
        for number, handles in enumerate(buckets, 1):
            label = _label(version) if number == len(buckets) else {"flush_cache": False}
            request = {"serialized_named_tensors": handles, **label}
            self._update("/update_weights_from_tensor", request)
        self._update("/end_weight_update", {})

    def close(self) -> None:
        self._http.close()

    def _update(self, path: str, request: dict[str, Any]) -> None:
        reply = self._post(path, request, attempts=1)
        if not (isinstance(reply, dict) and reply.get("success")):
            raise TrainerError(f"SGLang at {self.url} kept its old weights: {reply!r:.300}")

    def _post(self, path: str, request: dict[str, Any], attempts: int) -> Any:
        for attempts_left in reversed(range(attempts)):
            try:
                reply = self._http.post(path, json=request)
                if reply.status_code != httpx.codes.SERVICE_UNAVAILABLE or not attempts_left:
                    break
            except httpx.TimeoutException:
                raise TrainerError(
                    f"SGLang at {self.url} did not answer {path} within {self._timeout:g} s. "
                    "Raise sglang.timeout if it is only slow."
                ) from None
            except httpx.TransportError as error:
                self._check_alive()
                if not attempts_left:
                    raise TrainerError(f"lost SGLang at {self.url}: {one_line(error)}") from None
            time.sleep(PAUSE_S)
        self._raise_for_status(reply)
        try:
            return reply.json()
        except ValueError:
            raise TrainerError(f"{self.url}{path} sent no JSON: {reply.text!r:.300}") from None

    def _raise_for_status(self, reply: httpx.Response) -> None:
        if reply.is_success:
            return
        refused = reply.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN)
        fix = " Set SGLANG_ADMIN_API_KEY to the server's --admin-api-key." if refused else ""
        raise TrainerError(
            f"SGLang at {self.url} answered {reply.request.url.path} with {reply.status_code}: "
            f"{' '.join(_message(reply).split())[:500]}{fix}"
        )


def _label(version: int) -> dict[str, Any]:
    return {
        "weight_version": str(version),  # left out, the old label would stay on new weights
        "flush_cache": True,  # or prompts would be served from the old weights' cache
    }


def _message(reply: httpx.Response) -> str:
    """The server's errors come in four shapes."""
    try:
        body = reply.json()
    except ValueError:
        return reply.text
    match body:
        case {"error": {"message": message}} | {"error": message} | {"message": message}:
            return str(message)
    return reply.text
