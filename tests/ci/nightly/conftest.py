import pytest

from .workbench import Repo, isolate


@pytest.fixture
def repo(tmp_path, monkeypatch):
    isolate(monkeypatch)
    made = Repo(tmp_path)
    monkeypatch.chdir(made.root)
    return made
