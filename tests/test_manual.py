"""Follows the manual to the letter.

A `sh` block is run, and a file is saved where the text before its block ends in `PATH`:. A `bash`
block needs something that is not here, so its commands are only parsed.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from harness.cli.app import app

from . import forked
from .tools.importers.conftest import Upstream

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
START = DOCS / "guides" / "get-started.md"
BLOCK = re.compile(r"(?:`([^`\n]+\.\w+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
PLAIN_CALL = re.compile(r"""converge( +([\w./=:,@-]+|"[^"$`\\]*"|'[^']*'))*( +#.*)?""")
FIXED_SEEDS = """
import random, secrets, sys
secrets.randbelow = random.Random(" ".join(sys.orig_argv[2:])).randrange
"""


def follow(page, demo):
    """A `text` block right after commands shows some of what they print, but for its numbers."""
    scratch, printed = demo.parent, None
    (scratch / "sitecustomize.py").write_text(FIXED_SEEDS)
    (scratch / "gitconfig").write_text("[user]\nname = T\nemail = t@example.com\n")
    env = {k: v for k, v in os.environ.items() if not k.startswith(("CONVERGE_", "PYTEST_"))}
    env |= {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}",
        "PYTHONPATH": os.pathsep.join([str(scratch), str(ROOT)]),
        "GIT_CONFIG_GLOBAL": str(scratch / "gitconfig"),
    }
    for file, language, text in BLOCK.findall(page.read_text()):
        if file:
            (demo / file).parent.mkdir(exist_ok=True)
            (demo / file).write_text(text)
        elif language == "text" and printed is not None:
            assert shape_of(text) in shape_of(printed), printed
        printed = "" if language == "sh" else None
        for line in text.splitlines() if language == "sh" else ():
            ran = run_line(line, demo, env)
            status = int(line.partition("# exits ")[2] or 0)
            assert ran.returncode == status, line + ran.stdout + ran.stderr
            printed += ran.stdout


def run_line(line, cwd, env):
    """A plain call of converge needs no shell, and so no new interpreter."""
    if PLAIN_CALL.fullmatch(line):
        return forked.run("harness", shlex.split(line, comments=True)[1:], cwd, env, FIXED_SEEDS)
    return subprocess.run(line, shell=True, cwd=cwd, env=env, capture_output=True, text=True)


def shape_of(text):
    return re.sub(r"\b[0-9a-f]*\d[0-9a-f]*\b", "N", " ".join(text.split()))


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    (demo := tmp_path_factory.mktemp("start") / "demo").mkdir()
    follow(START, demo)
    return demo


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != START and "```sh\n" in page.read_text()],
    ids=lambda page: page.stem,
)
def test_a_guide_goes_as_it_says(started, page, tmp_path):
    upstream = Upstream(tmp_path)
    upstream.script()
    upstream.checkout.rename(tmp_path / "RL")
    follow(page, shutil.copytree(started, tmp_path / "demo"))


def test_the_commands_that_are_not_run_at_least_parse():
    blocks = [block for page in PAGES for block in BLOCK.findall(page.read_text())]
    lines = [
        line for _, language, text in blocks if language == "bash" for line in text.split("\n")
    ]
    calls = [shlex.split(line, comments=True) for line in lines if line.startswith("converge ")]
    assert calls
    for _, *words in calls:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("converge", words)


def test_the_generated_pages_are_up_to_date():
    for path, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert path.read_text() == text, "Run: python docs/generate.py"


def test_the_site_builds_and_no_link_is_dead(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert (tmp_path / "search" / "search_index.json").exists()
    for target in re.findall(r"\]\(([^)#]+)", PAGES[0].read_text()):
        assert (ROOT / target).exists(), target
