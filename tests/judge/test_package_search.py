import math

import pytest
from packaging.requirements import Requirement

from harness.judge.package_search import culprits, groups_between
from harness.runs.installed import Installed


def environment(python="3.11.7", **packages):
    """Each package is its version, followed by what it requires."""
    split = {name: text.split() for name, text in packages.items()}
    found = {n: Installed(v, tuple(map(Requirement, more))) for n, (v, *more) in split.items()}
    return found | {"python": Installed(python)}


@pytest.mark.parametrize(
    ("base", "head", "groups"),
    [
        ({"a": "1", "b": "1", "c": "1"}, {"a": "2", "b": "1", "d": "1"}, ["a", "c", "d"]),
        ({"a": "1 b>=1", "b": "1"}, {"a": "2 b>=2", "b": "2"}, ["b", "a"]),
        ({"a": "1 b<2", "b": "1"}, {"a": "2 b>=2", "b": "2"}, ["a b"]),
        ({"a": "1", "b": "1 a"}, {"b": "2"}, ["b", "a"]),
        ({"a": "1 b==9", "b": "1"}, {"a": "2 b==9", "b": "2"}, ["a", "b"]),
        ({"a": "1"}, {"a": "2", "python": "3.11.9"}, ["a", "python"]),
        ({"a": "1"}, {"a": "2", "python": "3.12.1"}, ["a python"]),
    ],
)
def test_packages_move_together_only_where_they_must(base, head, groups):
    found = groups_between(environment(**base), environment(**head))
    assert [" ".join(group) for group in found] == groups


def search(count, guilty, broken=()):
    tried = set()

    def works(mixture):
        tried.add(mixture)
        return mixture not in broken

    def differ(low, high):
        return any(low <= each < high for each in guilty)

    return culprits([(n,) for n in range(count)], works, differ), len(tried)


@pytest.mark.parametrize("count", [1, 2, 9, 40])
def test_one_package_is_found_in_log2_runs(count):
    for guilty in range(count):
        found, runs = search(count, [guilty])
        assert found == [(guilty,)] and runs <= math.ceil(math.log2(count))


def test_a_second_culprit_is_found_too():
    assert search(16, [2, 13])[0] == [(2,), (13,)]


def test_mixtures_that_do_not_run_are_stepped_around():
    assert search(8, [1], broken={4})[0] == [(1,)]
    assert search(8, [3], broken={4})[0] == [(3, 4)]
    assert search(40, [3], broken=range(40)) == ([tuple(range(40))], 3)
