"""The real client, offline or against a server on loopback."""

import gzip
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from check_metrics import load
from harness.reports import publishing

pytest.importorskip("wandb")


@pytest.fixture(autouse=True)
def offline(project, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("NETRC", str(project / "netrc"))
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(project / "client"))


class Handler(BaseHTTPRequestHandler):
    """As much of W&B as the client needs in order to start a run and stream it."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        zipped = self.headers.get("Content-Encoding") == "gzip"
        asked = json.loads(gzip.decompress(body) if zipped else body)
        self.server.requests.append(asked)
        answer = json.dumps({"data": self.data_for(asked)}).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def data_for(self, asked):
        query = asked.get("query", "")
        if "upsertBucket" in query:
            project = {"name": "nightly", "entity": {"name": "team"}}
            bucket = {"id": "1", "name": asked["variables"]["name"], "project": project}
            return {"upsertBucket": {"bucket": bucket}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        return {"viewer": {"id": "1", "entity": "team"}} if "viewer" in query else {}

    def log_message(self, *_):
        pass


@pytest.fixture
def server(offline, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_offline_keeps_the_curves_and_makes_no_link(recipe, converge, project):
    done = converge("run", "mine", "--wandb", "nightly", "--json")
    (record,) = json.loads(done.out)
    assert (done.status, record["links"]) == (0, {})
    (kept,) = project.glob(".converge/wandb/offline-run-*")
    assert f"wandb sync .converge/wandb/{kept.name}" in done.err
    assert load(kept)["reward"] == load(f"{record['run_dir']}/metrics.json")["reward"]


def test_a_published_run_has_its_config_and_verdict_and_is_linked(
    recipe, converge, server, project
):
    done = converge("run", "mine", "--set", "params.top=0.5", "--wandb", "team/nightly", "--json")
    (record,) = json.loads(done.out)
    url = f"{server.url}/team/nightly/runs/{record['id']}"
    assert (done.status, record["links"]) == (1, {"wandb": url})

    made = next(r["variables"] for r in server.requests if "upsertBucket" in r.get("query", ""))
    assert (made["groupName"], made["jobType"], made["tags"]) == ("mine", "local", ["fail"])
    assert json.loads(made["config"])["params"]["value"]["top"] == 0.5
    assert "s3cret" not in json.dumps(server.requests)

    def streamed(name):
        parts = (request.get("files", {}).get(name, {}) for request in server.requests)
        return [json.loads(line) for part in parts for line in part.get("content", [])]

    assert [row["_step"] for row in streamed("wandb-history.jsonl")] == list(range(1, 21))
    assert streamed("wandb-summary.json")[-1]["converge/status"] == "fail"

    converge("report", "--out", "site")
    assert f'href="{url}"' in (project / "site/runs" / f"{record['id']}.html").read_text()

    server.requests.clear()
    again = converge("publish", ".converge/runs", "--wandb", "team/nightly")
    assert (again.status, server.requests) == (0, [])
    assert url in again.out


def test_an_outage_changes_no_verdict(recipe, converge, server, monkeypatch):
    server.status = 503
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    done = converge("run", "mine", "--wandb", "nightly", "--json")
    (record,) = json.loads(done.out)
    assert (done.status, record["status"], record["links"]) == (0, "pass", {})
    assert server.requests
    assert "The verdicts stand" in done.err


def test_a_client_that_hangs_is_ended_and_not_tried_for_ever(recipe, converge, monkeypatch):
    for _ in range(3):
        converge("run", "mine")
    monkeypatch.setattr(publishing, "SECONDS_PER_RUN", 0.01)
    done = converge("publish", ".converge", "--wandb", "nightly")
    assert (done.status, done.out.count("gave no answer")) == (3, 2)
    assert "lacks 3 of 3" in done.out


def test_a_bad_destination_is_refused_before_any_training(recipe, converge, project):
    done = converge("run", "mine", "--wandb", "a/b/c")
    assert done.status == 2
    assert "ENTITY/PROJECT" in done.err
    assert not (project / ".converge/runs").exists()
