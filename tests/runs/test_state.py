"""No order of runs that are no fix may clear a failure, in a real store that is really pruned."""

import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from harness.recipe.project import Project
from harness.reports.notifications.news import alerts_of
from harness.reports.triage import TO_DO, triage
from harness.runs.state import by_branch, state_of
from harness.runs.store import Night, open_store
from harness.tools.prune.pruning import plan_pruning, prune

from ..reports.conftest import Nights

START = datetime(2020, 1, 1, 2, tzinfo=UTC)
BRANCHES = st.sampled_from(["main", "idea"])
HOURS = st.sampled_from([1, 13, 19, 24, 30, 200])
# Each makes a passing run on a newer commit something other than a fix.
NO_FIXES = {
    "override": {"overrides": ["params.lr=1"]},
    "dirty tree": {"edits": "e" * 16},
    "untracked file": {"untracked": ["local.yaml"]},
    "back-fill": {"origin": "backfilled", "trigger": "nightly", "commit": None},
    "undated back-fill": {"origin": "undated", "trigger": "nightly", "commit": None},
    "future back-fill": {
        "origin": "undated",
        "trigger": "nightly",
        "started": datetime(2999, 1, 1, tzinfo=UTC),
    },
    "late arrival": {"started": START - timedelta(days=1)},
    "older commit": {"commit": "0" * 40, "committed": START - timedelta(days=9)},
    "other branch": {"branch": "elsewhere"},
    "baseline run": {"trigger": "baseline"},
    "comparison": {"trigger": "compare"},
}


class RedRecipes(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        with mock.patch.dict("os.environ", clear=True):
            self.project = Project(Path(self.scratch.name))
        (self.project.root / "recipes").mkdir()
        (self.project.root / "recipes/a.yaml").write_text("{stack: command, command: [x]}")
        self.store = open_store(self.project)
        self.nights, self.now, self.red = Nights(self.store), START, {}

    def teardown(self):
        self.scratch.cleanup()

    def add(self, branch, /, outcome, hours, is_planned=False, **fields):
        """On a new commit, unless `fields` name one."""
        self.now += timedelta(hours=hours)
        usual = {
            "branch": branch,
            "trigger": "nightly" if branch == "main" else "pr",
            "commit": f"{int(self.now.timestamp()):040x}",
            "committed": self.now,
            "started": self.now,
        }
        if is_planned and branch == "main":
            usual["night"] = self.plan()
        return self.nights.add("a", 0, outcome, **usual | fields)

    def plan(self):
        self.store.save_night(Night(f"{self.now}", "s", self.now, "main", None, {"a": "h100"}))
        return f"{self.now}"

    @initialize()
    def both_fail(self):
        for branch in ("main", "idea"):
            self.red[branch] = self.add(branch, "fail", 1, is_planned=True)

    @rule(branch=BRANCHES, hours=HOURS, is_planned=st.booleans())
    def fail(self, branch, hours, is_planned):
        self.red[branch] = self.add(branch, "fail", hours, is_planned)

    @rule(branch=BRANCHES, hours=HOURS, is_planned=st.booleans())
    def fix(self, branch, hours, is_planned):
        self.add(branch, "pass", hours, is_planned)
        self.red[branch] = None

    @rule(
        branch=BRANCHES,
        hours=HOURS,
        kinds=st.sets(st.sampled_from(sorted(NO_FIXES)), min_size=1, max_size=2),
    )
    def pass_that_is_no_fix(self, branch, hours, kinds):
        self.add(
            branch,
            "pass",
            hours,
            **{k: v for kind in sorted(kinds) for k, v in NO_FIXES[kind].items()},
        )

    @rule(hours=HOURS)
    def night_on_a_dirty_tree(self, hours):
        self.add("main", "pass", hours, is_planned=True, edits="e" * 16)

    @rule(hours=HOURS)
    def night_with_no_result(self, hours):
        self.now += timedelta(hours=hours)
        self.plan()

    @precondition(lambda self: any(self.red.values()))
    @rule(branch=BRANCHES, hours=HOURS, outcome=st.sampled_from(["pass", "lost"]))
    def start_the_same_code_again(self, branch, hours, outcome):
        # Where no night is planned, a run by hand a day later is the next night.
        if (red := self.red[branch]) and (red.night or branch != "main"):
            self.add(branch, outcome, hours, commit=red.commit, committed=red.committed)

    @rule()
    def prune_all_that_may_go(self):
        assert not prune(self.project, plan_pruning(self.project, timedelta(), 0, in_store=True))

    @invariant()
    def a_recipe_is_red_until_it_is_fixed(self):
        night = triage(self.store)
        (finding,) = night.findings
        assert finding.line.state.is_red == bool(self.red["main"])
        if self.red["main"]:
            assert finding.kind in TO_DO and finding.record.id == self.red["main"].id
            assert alerts_of(night, {})
        branches = by_branch(reversed(self.store.runs()))
        assert state_of(branches.aside.get("idea", [])).is_red == bool(self.red["idea"])


TestNothingButAFixClearsAFailure = RedRecipes.TestCase
TestNothingButAFixClearsAFailure.settings = settings(
    max_examples=20, stateful_step_count=12, phases=[Phase.generate]
)
