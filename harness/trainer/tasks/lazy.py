"""A list of problems that are built only when asked for."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar, overload

from harness.trainer.records import Problem

Spec = TypeVar("Spec")


class LazyProblems(Sequence[Problem], Generic[Spec]):
    def __init__(self, specs: Sequence[Spec], build: Callable[[Spec], Problem]) -> None:
        self._specs = specs
        self._build = build

    def __len__(self) -> int:
        return len(self._specs)

    @overload
    def __getitem__(self, index: int) -> Problem: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Problem]: ...

    def __getitem__(self, index: int | slice) -> Problem | Sequence[Problem]:
        if isinstance(index, slice):
            return LazyProblems(self._specs[index], self._build)
        return self._build(self._specs[index])
