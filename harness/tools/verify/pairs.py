"""The cells of `--pairs`: rows of many features, under each control in turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from check_metrics.verdict import Status
from harness.runs.verification import Cell
from harness.tools.verify.cells import CellRunner
from harness.tools.verify.grid import CellPlan
from harness.tools.verify.rows import Row, Settings, covering_rows, narrowed

# A row that is red hides its other pairs, so they get new rows, up to so many times in all.
_ROUNDS = 4


@dataclass
class Pairs:
    """Under one control. All controls share `suspects`, since one cause may turn them all red."""

    runner: CellRunner
    control: str
    singles: Sequence[Cell]
    suspects: list[Row]
    _held: list[Row] = field(default_factory=list, init=False)
    _apart: list[Row] = field(default_factory=list, init=False)
    _plans: dict[Row, CellPlan | None] = field(default_factory=dict, init=False)
    _cells: dict[Row, Cell] = field(default_factory=dict, init=False)

    def plans(self) -> dict[Row, CellPlan]:
        """For the pairs that are left. Features that together lose the control are kept apart."""
        while True:
            rows = covering_rows(self._clear, self._held, self._apart)
            plans = {row: plan for row in rows if (plan := self._plan(row))}
            if len(plans) == len(rows):
                return plans
            for row in rows:
                if row not in plans and not self._is_explained(row):
                    self._apart.append(narrowed(row, lambda rest: not self._plan(rest)))

    def cells(self) -> list[Cell]:
        """The rows that pass, and of each other the fewest features that give its status."""
        red = []
        for _ in range(_ROUNDS):
            if not (plans := self.plans()):
                break
            self._cells |= zip(plans, self.runner.run(list(plans.values())), strict=True)
            for row in plans:
                if (status := self._cells[row].status) == "pass":
                    self._held.append(row)
                elif not self._is_explained(row):
                    fewest = narrowed(row, partial(self._gives, status), self.suspects)
                    red.append(fewest)
                    self._apart.append(fewest)
                    self.suspects += [fewest] * (fewest not in self.suspects)
        return [self._cells[row] for row in (*self._held, *red)]

    @cached_property
    def _clear(self) -> dict[str, Settings]:
        """A feature that fails or is waived by itself would hide whatever else its row holds."""
        grid = self.runner.grid
        column = {cell.feature: cell for cell in self.singles if cell.control == self.control}
        usual = column[None].waived if None in column else None
        return {
            name: grid.settings_of(name)
            for name, cell in column.items()
            if name in grid.features and cell.status == "pass" and cell.waived in (None, usual)
        }

    def _is_explained(self, row: Row) -> bool:
        return any(set(names) <= set(row) for names in self._apart)

    def _plan(self, row: Row) -> CellPlan | None:
        if row not in self._plans:
            cells = self.runner.grid.cells("+".join(row), only=self.control)
            self._plans[row] = cells.get(self.control)
        return self._plans[row]

    def _gives(self, status: Status, row: Row) -> bool:
        if row not in self._cells and (plan := self._plan(row)):
            (self._cells[row],) = self.runner.run([plan])
        return row in self._cells and self._cells[row].status == status
