"""Both workflows, executed by `act` on this host. Run by `make workflows-test`.

ACTIONS_DIR holds a copy of each action that they use, under names such as checkout@v6. The artifact
server of act 0.2.87 refuses upload-artifact after v4, so put v4 under the name of a later one.
"""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from ..nightly.workbench import converge
from .fake_github import REPOSITORY, RUN_ID, TOKEN

pytestmark = pytest.mark.skipif("ACTIONS_DIR" not in os.environ, reason="Run make workflows-test.")
ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    """Our wheel, and settings under which jobs find Python and every dependency with no network."""
    folder = tmp_path_factory.mktemp("offline")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (packages := folder / "packages").mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "convergence_harness" not in path.name:
            (packages / path.name).symlink_to(path)
    (tools := folder / "tools" / "Python" / "3.11.0").mkdir(parents=True)
    (tools / "x64").symlink_to(sys.base_prefix)
    (tools / "x64.complete").touch()
    settings = {"PYTHONPATH": packages, "PIP_NO_INDEX": 1, "AGENT_TOOLSDIRECTORY": folder / "tools"}
    return next(folder.glob("*.whl")), settings


@pytest.fixture
def act(repo, github, offline):
    wheel, settings = offline
    assert converge("init", "--github").code == 0
    repo.write(".github/actions/converge-setup/harness.txt", f"{wheel}[github]\n")
    (shared := repo.scratch / "shared").mkdir()
    repo.site(runners=[{"label": "login", "folder": str(shared), "python": sys.executable}])
    api = {"GITHUB_API_URL": github.url, "GITHUB_REPOSITORY": REPOSITORY, "GITHUB_RUN_ID": RUN_ID}
    api["GITHUB_SERVER_URL"] = server = "https://github.localhost"
    # So that the real actions/checkout finds a pull request's commit.
    redirect = f'[url "file://{repo.root}"]\ninsteadOf = {server}/{REPOSITORY}\n'
    (repo.scratch / ".gitconfig").write_text(redirect)

    def call(workflow, event):
        scratch = repo.scratch / f"act{len(list(repo.scratch.glob('act*')))}"
        words = ["act", event, "-W", f".github/workflows/converge-{workflow}.yml"]
        words += [f"-P={label}=-self-hosted" for label in ("ubuntu-latest", "login")]
        words += [
            f"--local-repository=actions/{path.name}={path}"
            for path in Path(os.environ["ACTIONS_DIR"]).iterdir()
        ]
        words += [f"--env={name}={value}" for name, value in (settings | api).items()]
        words += ["--eventpath", repo.scratch / "event.json", "-s", f"GITHUB_TOKEN={TOKEN}"]
        words += ["--artifact-server-addr=127.0.0.1", "--artifact-server-path", scratch / "kept"]
        words += ["--no-cache-server", "--action-offline-mode", "--action-cache-path", scratch]
        own = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "GITHUB_"))}
        own |= {"ACT_DISABLE_VERSION_CHECK": "1", "HOME": str(repo.scratch)}
        done = subprocess.run(words, env=own, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        print(done.stdout.decode(errors="replace"))
        assert list(shared.iterdir()) == []
        return done.returncode, {path.name for path in (scratch / "kept").rglob("*.zip")}

    return call


def stored(monkeypatch, capfd):
    monkeypatch.setenv("CONVERGE_STORE_BRANCH", "converge-store")
    capfd.readouterr()
    converge("nightly", "with-store", "--", "history", "--json")
    return [(run["trigger"], run["status"]) for run in json.loads(capfd.readouterr().out)]


def test_the_nightly_is_green_and_then_red(act, repo, monkeypatch, capfd):
    (repo.scratch / "event.json").write_text("{}")
    repo.commit()
    status, kept = act("nightly", "schedule")
    assert status == 0
    assert kept == {"plan-1.zip", "results-1-1.zip", "junit-1.zip", "page-1.zip"}
    repo.write("train.py", (repo.root / "train.py").read_text().replace("0.95", "0.5"))
    repo.commit()
    assert act("nightly", "schedule")[0] != 0
    assert stored(monkeypatch, capfd) == [("nightly", "fail"), ("nightly", "pass")]


@pytest.mark.parametrize(
    ("comment", "says"), [("/rerun-test a", "passed"), ("/compare a", "identical")]
)
def test_a_comment_gets_its_reply(act, flow, repo, comment, says):
    flow.open_pull()
    flow.comment(comment)
    assert act("rerun-test", "issue_comment")[0] == 0
    (reply,) = flow.replies
    assert reply.startswith("✅") and says in reply
