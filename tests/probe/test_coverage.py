import pytest

from check_metrics import History
from check_metrics.schedule import Schedule
from harness.execution.trees import Trees
from harness.git import git
from harness.judge.coverage import coverage_of
from harness.runs.trace import Trace
from harness.tools.compare.diffing import diff_between
from harness.tools.compare.side_runs import followed_in

BASE = '''\
"""A trainer."""
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import typed


def used(x, scale=1):
    """It is called."""
    total = sum(
        [
            x,  # the first
            2,
        ]
    )
    if x > 5:
        total += 100
        total += 200
    else:
        total += 1
        total += 2
    try:
        total *= scale
    except TypeError:
        total = 0
    return total


def unused(x, scale=2):
    x += 3
    return x


used(1)
'''


def commit(tree):
    git(tree, "add", "--all")
    git(tree, "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-qm", "A commit")


@pytest.fixture
def repository(tree):
    git(tree, "init", "-q")
    for name, text in {"train.py": BASE, "kernel.cu": "a\nb\nc\n", "old.py": "x = 1\n"}.items():
        (tree / name).write_text(text)
    commit(tree)
    return tree


def diff_in(repository, base="HEAD", head=None):
    with Trees(repository, repository.parent / "home") as trees:
        commits = [ref and git(repository, "rev-parse", ref) for ref in (base, head)]
        return diff_between(*map(trees.copy_of, commits), lambda name: False)


def not_executed(diff, code=None):
    traces = [Trace("", History({}), Schedule(), 1, code=code)]
    return coverage_of(diff, traces, traces).not_executed


def edited(*pairs):
    text = BASE
    for old, new in pairs:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


@pytest.fixture
def missed(repository, launch):
    """The text of the changed lines, and of those among them that a real run did not execute."""

    def of(text):
        (repository / "train.py").write_text(text)
        diff = diff_in(repository)
        found, done = launch(text, followed=followed_in(diff))
        assert done.returncode == 0, done.stderr
        groups = not_executed(diff), not_executed(diff, found.code)
        lines = text.splitlines()
        return [[lines[n - 1].strip() for n in sorted(g.get("train.py", ()))] for g in groups]

    return of


def test_only_changed_code_that_did_not_run_is_listed(missed):
    text = edited(
        ("            2,", "            # a comment\n\n            3,"),
        ("+= 100", "+= 101"),
        ("total += 1\n", "total += 5\n"),
        ("except TypeError", "except ValueError"),
    )
    assert missed(text) == [
        ["3,", "total += 101", "total += 5", "except ValueError:"],
        ["total += 101", "except ValueError:"],
    ]


def test_a_signature_counts_only_if_the_function_was_called(missed):
    text = edited(("scale=1", "scale=3"), ("scale=2", "scale=4"))
    assert missed(text) == [
        ["def used(x, scale=3):", "def unused(x, scale=4):"],
        ["def unused(x, scale=4):"],
    ]


def test_words_and_layout_need_no_test(missed):
    text = edited(
        ('    """It is called."""\n', ""),
        ("A trainer.", "Another\ntrainer."),
        ("# the first", "# the 1st"),
        ("import typed", "import retyped"),
        ("    x += 3\n", "    global y\n    x+=3  # three\n\n"),
    )
    assert missed(text) == [[], []]
    assert missed(text.replace("\n", "\r\n")) == [[], []]


def test_indentation_is_code(missed):
    assert missed(edited(("        total += 2\n", "    total += 2\n")))[0] == ["total += 2"]


@pytest.mark.parametrize(
    ("old", "new", "stand_in", "ran"),
    [
        ("        total += 100\n", "", "total += 200", False),
        ("        total += 200\n", "", "total += 100", False),  # though `else` ran
        ("        total += 2\n", "", "total += 1", True),
        ("x += 3", "# x += 3", "return x", False),
        ("            2,\n", "", "total = sum(", True),
        ("def unused(x, scale=2):\n    x += 3\n    return x\n", "", "used(1)", True),
    ],
)
def test_removed_code_is_tested_through_its_block(missed, old, new, stand_in, ran):
    assert missed(edited((old, new))) == [[stand_in], [] if ran else [stand_in]]


USER = """\
import settings
from settings import EARLY, LATE, Config

def evaluate():
    return LATE + Config().rows + settings.later()

print(EARLY, Config().size)
"""
SETTINGS = """\
from dataclasses import dataclass, field
EARLY = 1
LATE = 2
UNREAD = 3
@dataclass
class Config:
    size: int = 4
    rows: int = field(default=5)
def later():
    return 0
END = None
"""


@pytest.mark.parametrize(
    ("old", "new", "ran"),
    [
        *((str(number), "9", number in (1, 3, 4)) for number in range(1, 6)),
        ("def later():\n    return 0\n", "", False),
    ],
)
def test_a_constant_or_a_removed_function_has_run_if_a_use_of_it_has(
    repository, launch, old, new, ran
):
    for name, text in {"train.py": USER, "settings.py": SETTINGS}.items():
        (repository / name).write_text(text)
    commit(repository)
    (repository / "settings.py").write_text(SETTINGS.replace(old, new))
    diff = diff_in(repository)
    found, _ = launch(USER, followed=followed_in(diff))
    assert list(not_executed(diff, found.code)) == ([] if ran else ["settings.py"])


def test_what_cannot_be_traced_never_reads_as_tested(repository):
    (repository / "kernel.cu").write_text("a\nc\n")
    (repository / "old.py").rename(repository / "moved.py")
    new = {
        "run me.sh": b"a\nb\n",
        "table.bin": b"\0\1",
        "broken.py": b"def (\n",
        "new\N{SNOWMAN}.py": b"\xef\xbb\xbf# A comment.\nx = 'new'\n",
        "empty.py": b"",
        "test_it.py": b"assert True\n",
        "README.md": b"Words.\n",
    }
    for name, content in new.items():
        (repository / name).write_bytes(content)
    expected = {
        "broken.py": [1],
        "kernel.cu": [1],
        "new\N{SNOWMAN}.py": [2],
        "run me.sh": [1, 2],
        "table.bin": [1],
    }
    assert not_executed(diff_in(repository)) == expected
    commit(repository)
    assert not_executed(diff_in(repository, "HEAD~", "HEAD")) == expected


def test_a_file_that_is_gone_or_became_a_link_does_not_confuse_the_rest(repository):
    (repository / "kernel.cu").unlink()
    (repository / "old.py").unlink()
    (repository / "old.py").symlink_to("train.py")
    (repository / "train.py").write_text(edited(("used(1)\n", "used(2)")))
    changed = not_executed(diff_in(repository))
    assert (changed["kernel.cu"], changed["train.py"]) == ([1], [34])


def test_an_unchanged_tree_has_no_changed_lines(repository):
    (repository / "train.py").write_text(BASE)
    assert not diff_in(repository).files


BRANCHING = """\
x = 1
a = 2 if x else 3
b = x or 4
c = [5 for _ in range(x - 1)]
d = lambda: 6
e = not x and (
    7
)
if not x: f = 8
"""


@pytest.mark.parametrize("number", range(2, 9))
def test_a_part_of_a_line_that_is_skipped_has_not_run(repository, missed, number):
    (repository / "train.py").write_text(BRANCHING)
    commit(repository)
    changed, unrun = missed(BRANCHING.replace(str(number), "9"))
    assert len(changed) == 1 and unrun == ([] if number == 2 else changed)


@pytest.mark.parametrize(
    ("statement", "is_code"),
    [
        ("raise ValueError(f'OLD {x}')", False),
        ("assert x, 'OLD %d' % x", False),
        ("log.warning(\n    'OLD '\n    'more', x)", False),
        ("parser.add_argument('--lr', help='OLD')", False),
        ("parser.add_argument('--OLD')", True),
        ("prompt = 'OLD'", True),
        ("print(call('OLD'))", True),
    ],
)
def test_a_message_needs_no_test_and_other_text_does(repository, statement, is_code):
    (repository / "train.py").write_text(statement)
    commit(repository)
    (repository / "train.py").write_text(statement.replace("OLD", "caf\u00e9"))
    assert bool(diff_in(repository).code) == is_code


def test_comments_in_other_files_need_no_test(repository):
    for name, text in {"a.yaml": "lr: 1\n", "b.sh": "echo '#1'\n", "c.txt": "one\n"}.items():
        (repository / name).write_text(text)
    commit(repository)
    edits = {"a.yaml": "# Why.\nlr: 1  # this\n", "b.sh": "echo '#2'\n", "c.txt": "one\n# two\n"}
    for name, text in (edits | {"kernel.cu": "a // why\nb\nc\n"}).items():
        (repository / name).write_text(text)
    assert diff_in(repository).data == {"b.sh": (1,), "c.txt": (2,)}


def test_a_config_that_is_loaded_with_exec_has_run(repository, launch):
    (repository / "config.py").write_bytes(b"lr = 2\r\nif lr > 5:\r\n    lr = 3\r\n")
    diff = diff_in(repository)
    found, _ = launch("exec(open('config.py').read())", followed=followed_in(diff))
    assert not_executed(diff, found.code) == {"config.py": [3]}
