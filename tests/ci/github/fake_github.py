"""GitHub's REST API on loopback. githubkit's models validate each body, in and out."""

import json
import re
import threading
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from githubkit_schemas.latest import models

from ..nightly.workbench import git

TOKEN, BOT_ID, REPOSITORY, PULL, RUN_ID = "secret-token", 41898282, "acme/rl", 12, 900
PAGE_SIZE = 2
_BY_FORMAT = {"date-time": "2027-01-01T00:00:00Z", "date": "2027-01-01"}
_BY_TYPE = {"integer": 1, "number": 1, "boolean": False, "null": None, "array": []}


@cache
def _schema(model):
    return model.model_json_schema()


def example(model, **fields):
    """The least that the model accepts, with these fields. A nested dict is filled in too."""
    root = _schema(model)

    def fill(schema, given):
        if "$ref" in schema:
            return fill(root["$defs"][schema["$ref"].rpartition("/")[2]], given)
        if "anyOf" in schema:
            options = [o for o in schema["anyOf"] if o.get("const") != "<UNSET>"]
            return fill(options[0], given)
        if "properties" in schema:
            known = schema["properties"]
            assert given.keys() <= known.keys(), given.keys() - known.keys()
            return {
                key: given[key]
                if key in given and not isinstance(given[key], dict)
                else fill(known[key], given.get(key, {}))
                for key in [*schema.get("required", []), *given]
            }
        if "const" in schema or "enum" in schema:
            return schema.get("const") or schema["enum"][0]
        if schema.get("type") == "string":
            return _BY_FORMAT.get(schema.get("format"), "x")
        return _BY_TYPE.get(schema.get("type"), {})

    made = fill(root, fields)
    model.model_validate(made)
    return made


@dataclass
class Fault:
    """Answers the next matching call. If `lands`, the call takes effect all the same."""

    call: str
    status: int | None  # None hangs up
    headers: dict | None = None
    lands: bool = False


class FakeGitHub:
    """It has one pull request, from the branch `feature` of a real git repository."""

    def __init__(self, checkout):
        self.checkout = checkout
        self.permissions = {"maintainer": "write", "owner": "admin", "triager": "read"}
        self.head_repository, self.state = {"id": 1}, "open"
        self.comments, self.reactions, self.jobs, self.pushes = [], [], [], []
        self.calls, self.faults, self.violations = [], [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add_comment(self, user_id, body):
        number = len(self.comments) + 1
        url = f"https://github.invalid/comments/{number}"
        self.comments.append({"id": number, "user": {"id": user_id}, "body": body, "html_url": url})
        return self.comments[-1]

    def answer(self, method, path, query, body):
        """Returns the status, the body and the headers."""
        match [method, *path.removeprefix(f"/repos/{REPOSITORY}/").split("/")]:
            case ["GET", "collaborators", login, "permission"]:
                if login not in self.permissions:
                    return 404, example(models.BasicError, message="Not Found"), {}
                model = models.RepositoryCollaboratorPermission
                return 200, example(model, permission=self.permissions[login]), {}
            case ["GET", "pulls", number] if number == str(PULL):
                return 200, self._pull(), {}
            case ["GET", "compare", commits]:
                base = git(self.checkout, "merge-base", *commits.split("..."))
                return 200, example(models.CommitComparison, merge_base_commit={"sha": base}), {}
            case ["GET", "activity"] if query["ref"] == "refs/heads/feature":
                return 200, [example(models.Activity, **push) for push in self.pushes[-1:]], {}
            case ["GET", "actions", "runs", run, "jobs"] if run == str(RUN_ID):
                jobs, headers = self._page(models.Job, self.jobs, path, query)
                listing = {"total_count": len(self.jobs), "jobs": jobs}
                models.ReposOwnerRepoActionsRunsRunIdJobsGetResponse200.model_validate(listing)
                return 200, listing, headers
            case ["POST", "issues", "comments", comment, "reactions"]:
                models.ReposOwnerRepoIssuesCommentsCommentIdReactionsPostBody.model_validate(body)
                reaction = (int(comment), BOT_ID, body["content"])
                status = 200 if reaction in self.reactions else 201
                self.reactions += [reaction] * (status == 201)
                return status, example(models.Reaction, user={"id": BOT_ID}, **body), {}
            case ["GET", "issues", "comments", comment, "reactions"]:
                found = [
                    {"user": {"id": user}, "content": content}
                    for on, user, content in self.reactions
                    if on == int(comment) and query.get("content", content) == content
                ]
                return 200, *self._page(models.Reaction, found, path, query)
            case ["GET", "issues", number, "comments"] if number == str(PULL):
                return 200, *self._page(models.IssueComment, self.comments, path, query)
            case ["POST", "issues", number, "comments"] if number == str(PULL):
                models.ReposOwnerRepoIssuesIssueNumberCommentsPostBody.model_validate(body)
                assert len(body["body"]) <= 65_536
                comment = self.add_comment(BOT_ID, body["body"])
                return 201, example(models.IssueComment, **comment), {}
            case ["PATCH", "issues", "comments", number]:
                models.ReposOwnerRepoIssuesCommentsCommentIdPatchBody.model_validate(body)
                comment = self.comments[int(number) - 1]
                assert comment["user"]["id"] == BOT_ID
                comment.update(body)
                return 200, example(models.IssueComment, **comment), {}
        raise AssertionError(f"GitHub has no {method} {path}")

    def _pull(self):
        head, base = (git(self.checkout, "rev-parse", ref) for ref in ("feature", "main"))
        return example(
            models.PullRequest,
            state=self.state,
            head={"sha": head, "ref": "feature", "repo": self.head_repository},
            base={"sha": base, "ref": "main", "repo": {"id": 1}},
        )

    def _page(self, model, items, path, query):
        page = int(query.get("page", 1))
        shown = items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        link = f'<{self.url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        headers = {"Link": link} if page * PAGE_SIZE < len(items) else {}
        return [example(model, **item) for item in shown], headers


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        github, url = self.server.github, urlsplit(self.path)
        call = f"{self.command} {url.path}"
        github.calls.append(call)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = next((f for f in github.faults if re.search(f.call, call)), None)
        try:
            assert self.headers["Authorization"] in (f"token {TOKEN}", f"Bearer {TOKEN}")
            if fault is None or fault.lands:
                query, body = dict(parse_qsl(url.query)), json.loads(sent or "null")
                status, answer, headers = github.answer(self.command, url.path, query, body)
        except Exception as error:
            github.violations.append(f"{call}: {error!r}")
            status, answer, headers = 422, {}, {}
        if fault:
            github.faults.remove(fault)
            status, headers = fault.status, fault.headers or {}
            answer = example(models.BasicError, message="Not now")
        if status is None:
            return
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = _serve

    def log_message(self, *_):
        pass
