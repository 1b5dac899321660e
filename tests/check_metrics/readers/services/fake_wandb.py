"""W&B's GraphQL API on loopback, as far as the client's source asks of it to read runs.

As on the service, a run's older rows are in a Parquet export, and its newest are still live.
"""

import gzip
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq

KEY, ENTITY, PROJECT = "a" * 40, "team", "nightly"


class FakeWandb:
    def __init__(self):
        self.runs, self.asked, self.failing = {}, [], {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.wandb = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def environment(self, folder):
        off = ("DISABLE_STATS", "DISABLE_META", "DISABLE_MACHINE_INFO")
        return {
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": KEY,
            "WANDB_ERROR_REPORTING": "false",
            "NETRC": str(folder / "netrc"),
            **{f"WANDB__{name}": "true" for name in off},
            **{f"WANDB_{name}DIR": str(folder) for name in ("", "CONFIG_", "CACHE_", "DATA_")},
        }

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, run_id, rows, exported=0, config=None, **fields):
        node = {
            **dict.fromkeys(["sweepName", "group", "jobType", "commit", "description", "notes"]),
            "projectId": "1",
            "id": f"storage-{run_id}",
            "name": run_id,
            "displayName": f"name-of-{run_id}",
            "tags": [],
            "state": "finished",
            "config": json.dumps({k: {"value": v} for k, v in (config or {}).items()}),
            "readOnly": False,
            "createdAt": "2026-03-01T02:00:00Z",
            "heartbeatAt": "2026-03-01T03:00:00Z",
            "systemMetrics": "{}",
            "summaryMetrics": json.dumps({"_runtime": 3600}),
            "historyLineCount": len(rows),
            "user": {"name": "A", "username": "a"},
            "historyKeys": {"lastStep": rows[-1]["_step"] if rows else -1, "keys": {}},
        }
        self.runs[run_id] = (node | fields, rows[:exported], rows[exported:])

    def parquet(self, run_id):
        rows = self.runs[run_id][1]
        columns = {key: [row.get(key) for row in rows] for row in rows for key in row}
        pq.write_table(pa.table(columns), file := io.BytesIO())
        return file.getvalue()

    def answer(self, operation, asked):
        if "viewer" in operation.lower() or operation == "GetDefaultEntity":
            user = {"id": "1", "entity": ENTITY, "username": "a", "teams": {"edges": []}}
            return {"viewer": user}
        if (asked.get("entity"), asked.get("project")) != (ENTITY, PROJECT):
            return {"project": None}
        if operation == "Runs":
            return {"project": self._listing(asked)}
        run_id = asked.get("name") or asked.get("runName") or asked.get("run")
        if run_id not in self.runs:
            return {"project": {"run": None}}
        node, exported, live = self.runs[run_id]
        if operation == "RunParquetHistory":
            urls = [f"{self.url}/{run_id}"] * bool(exported)
            steps = [{"_step": row["_step"]} for row in live]
            node = {"parquetHistory": {"parquetUrls": urls, "liveData": steps}}
        elif operation == "HistoryPage":
            page = [row for row in live if asked["minStep"] <= row["_step"] < asked["maxStep"]]
            node = {"history": [json.dumps(row) for row in page[: asked["pageSize"]]]}
        else:
            assert operation in ("Run", "RunHistoryKeys"), operation
        return {"project": {"run": node}}

    def _listing(self, asked):
        assert asked["order"] == "-created_at"
        wanted = json.loads(asked["filters"]).items()
        nodes = [node for node, *_ in self.runs.values() if wanted <= node.items()]
        nodes.sort(key=lambda node: node["createdAt"], reverse=True)
        start = int(asked.get("cursor") or 0)
        edges = [{"node": node, "cursor": str(n)} for n, node in enumerate(nodes, 1)]
        page_info = {"endCursor": str(start + 2), "hasNextPage": start + 2 < len(nodes)}
        runs = {"edges": edges[start : start + 2], "pageInfo": page_info}
        return {"internalId": "1", "runCount": len(nodes), "readOnly": False, "runs": runs}


def type_faults(query, variables):
    """As a GraphQL server does, it holds each variable to the type that the query declares."""
    declared = re.findall(r"\$(\w+): *([\w\[\]!]+)( *=)?", query)
    return [
        f"Variable ${name} of type {kind} got the invalid value {variables.get(name)!r}."
        for name, kind, has_default in declared
        if (name in variables or not has_default) and not _fits(variables.get(name), kind)
    ]


def _fits(value, kind):
    if value is None:
        return not kind.endswith("!")
    kind = kind.removesuffix("!")
    if kind.startswith("["):
        return all(_fits(item, kind[1:-1]) for item in (value if type(value) is list else [value]))
    if bits := {"Int": 32, "Int64": 64}.get(kind):
        return type(value) is int and -(2 ** (bits - 1)) <= value < 2 ** (bits - 1)
    return type(value) is {"Boolean": bool, "String": str, "JSONString": str, "ID": str}[kind]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        zipped = self.headers.get("Content-Encoding") == "gzip"
        asked, wandb = json.loads(gzip.decompress(body) if zipped else body), self.server.wandb
        wandb.asked.append(operation := re.search(r"query (\w+)", asked["query"])[1])
        variables = asked.get("variables") or {}
        if faults := type_faults(asked["query"], variables):
            self._send(400, json.dumps({"errors": [{"message": m} for m in faults]}).encode())
            return
        data = wandb.answer(operation, variables)
        self._send(wandb.failing.get(operation, 200), json.dumps({"data": data}).encode())

    def do_GET(self):
        self._send(200, self.server.wandb.parquet(self.path[1:]))

    def _send(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
