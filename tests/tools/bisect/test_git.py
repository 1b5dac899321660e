"""The range of commits, and their copies."""

import pytest

from check_metrics import ConvergeError
from harness.execution.trees import NotPrepared, Setup, Trees
from harness.git import repository_of
from harness.recipe.project import Project
from harness.runs.plan import plan_run
from harness.tools.bisect.commits import branch_of, files_changed, line_between


@pytest.fixture
def repo(make_repo, tmp_path):
    return make_repo(tmp_path / "my repo")


def prepared(repository, good, bad):
    commit = line_between(repository, good, bad)[0].sha
    return Trees(repository, repository.parent / "home").copy_of(commit).copy


def test_merges_are_single_commits_on_the_line_of_first_parents(repo):
    start = repo.commit("")
    repo.git("checkout", "--quiet", "-b", "side")
    side = [repo.commit(), repo.commit(**{"kernel.cu": ""})]
    repo.git("checkout", "--quiet", "main")
    before = repo.commit("commit \x1b[31m%s\u2028$(id)")
    repo.git("merge", "--quiet", "--no-ff", "side", "-m", "Merge")
    merge, end = repo.git("rev-parse", "HEAD"), repo.commit()

    line = line_between(repo.root, start, "HEAD")
    assert [commit.sha for commit in line] == [start, before, merge, end]
    assert [commit.subject for commit in line[:2]] == ["", "commit \x1b[31m%s\u2028$(id)"]
    assert files_changed(repo.root, line) - {""} == {"kernel.cu"}
    assert branch_of(repo.root, line[2]) == (start, side[1])
    assert [c.sha for c in line_between(repo.root, side[0], "main")] == [side[0], merge, end]
    assert [c.sha for c in line_between(repo.root, "side", before)] == [start, before]


def test_refs_that_make_no_range_are_refused(repo, tmp_path):
    first = repo.commit("Begin", file="")
    repo.git("tag", "-a", "v1", "-m", "One")
    repo.commit()
    assert line_between(repo.root, "v1", "HEAD")[0].sha == first
    assert line_between(repo.root, ":/Begin", "HEAD")[0].sha == first
    for good, bad, reason in [
        ("HEAD", "v1", "Swap them"),
        ("HEAD", "main", "the same commit"),
        *((ref, "HEAD", "names no commit") for ref in ("nope", "", "--all", "^v1", "v1..HEAD")),
        ("HEAD:file", "HEAD", "names no commit"),
    ]:
        with pytest.raises(ConvergeError, match=reason):
            line_between(repo.root, good, bad)
    with pytest.raises(ConvergeError, match="not in a git checkout"):
        repository_of(tmp_path)


def test_a_shallow_clone_serves_as_far_as_it_reaches(repo, tmp_path):
    shas = [repo.commit(file=str(number)) for number in range(4)]
    clone = tmp_path / "shallow"
    repo.git("clone", "--quiet", "--depth=2", repo.root.as_uri(), clone)
    assert (prepared(clone, shas[2], "HEAD") / "file").read_text() == "2"
    with pytest.raises(ConvergeError, match="git fetch --unshallow"):
        line_between(clone, shas[0], "HEAD")


def test_a_copy_has_its_commits_submodules_and_tags(repo, make_repo, tmp_path, monkeypatch):
    library = make_repo(tmp_path / "library")
    library.commit(version="old")
    repo.git("submodule", "add", "--quiet", library.root, "third party/library")
    old = repo.commit()
    repo.git("tag", "-a", "v1", "-m", "One")
    library.commit(version="new")
    repo.git("submodule", "update", "--quiet", "--remote")
    repo.git("commit", "--quiet", "--all", "-m", "Bump")
    linked = tmp_path / "linked"
    repo.git("worktree", "add", "--quiet", "--detach", linked)

    with monkeypatch.context() as inside_a_hook:
        inside_a_hook.setenv("GIT_DIR", str(repo.root / ".git"))
        tree = prepared(repo.root, old, "HEAD")
    assert (tree / "third party/library/version").read_text() == "old"
    assert (repo.root / "third party/library/version").read_text() == "new"
    assert repo.git("branch", "--show-current") == "main"
    assert repo.git("-C", tree, "describe", "--dirty") == "v1"
    assert not any((prepared(linked, old, "HEAD") / "third party/library").iterdir())  # as there
    repo.git("-C", linked, "submodule", "update", "--quiet", "--init")
    assert (prepared(linked, old, "HEAD") / "third party/library/version").read_text() == "old"


def test_a_set_up_that_hangs_is_ended(repo):
    repo.recipe()
    project = Project(repo.root)
    plan, trees = plan_run(project.catalog.one("mine"), project), Trees(repo.root, project.home)
    with pytest.raises(NotPrepared, match=r"The set-up hit its timeout of 0\.1s"):
        trees.set_up(trees.copy_of(repo.commit()), Setup.parse("sleep 60", "0.1s"), plan)
