"""The parts of `verify` that launch nothing."""

from importlib.util import find_spec
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.execution.session import Session
from harness.launchers.local import LocalLauncher
from harness.recipe.project import Project
from harness.runs.verification import Cell
from harness.stacks import trl_resume
from harness.stacks.trl_source import config_fields
from harness.tools.verify.causes import causes_of
from harness.tools.verify.grid import Grid
from harness.tools.verify.guards import Guards, likeliest
from harness.tools.verify.rows import conflict, covering_rows
from harness.tools.verify.verifying import VerifyRequest, prepared
from harness.trainer.config import LossConfig

SETTINGS = st.dictionaries(st.sampled_from("abcdef"), st.integers(0, 2), min_size=1, max_size=2)
ROWS = st.lists(st.sets(st.sampled_from("012345"), min_size=2, max_size=4), max_size=4)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(SETTINGS, max_size=12), ROWS, ROWS)
def test_rows_hold_every_pair_that_is_left_and_can_be_on_together(listed, held, apart):
    features = {str(number): one for number, one in enumerate(listed)}
    rows = covering_rows(features, held, apart)
    together = {frozenset(pair) for row in rows for pair in combinations(row, 2)}
    known = {frozenset(pair) for row in held for pair in combinations(row, 2)}
    possible = {
        frozenset(pair)
        for pair in combinations(features, 2)
        if not conflict(*map(features.get, pair)) and set(pair) not in apart
    }
    assert possible - known <= together <= possible
    assert not any(names <= set(row) for names in apart for row in rows)


def test_cells_are_grouped_by_the_setting_that_the_failures_share():
    features = {
        None: {},
        "kl": {"beta": 1},
        "sync": {"beta": 1, "sync": True},
        "alpha": {"beta": 1, "sync": True, "alpha": 0.9},
        "luspo": {"loss": "luspo"},
    }
    failing = {"resumed": ["sync", "alpha"], "padded": ["luspo"], "split": ["luspo"]}
    failing["halves"] = list(features)
    cells = [
        Cell(feature=name, control=control, set=own, status="fail" if name in names else "pass")
        for control, names in failing.items()
        for name, own in features.items()
    ]
    assert [(c.summary, c.cells, c.example.feature) for c in causes_of(cells, features)] == [
        ("The control halves changes training, even with no feature on.", 5, None),
        ("With sync=true, the control resumed changes training.", 2, "sync"),
        ("With loss=luspo, the controls padded, split change training.", 2, "luspo"),
    ]


SOURCE = b"""\
def loss(self):
    if self.kind == "grpo":
        a = 1
    elif self.kind == "luspo":
        a = 2
    else:
        a = 3
    if self.beta or self.tau:
        self.penalty()

def penalty(self):
    if self.unbiased:
        return 4

def unused():
    return 5

def load(path):
    if not exists(path):
        return None
    return 6
"""


@pytest.mark.parametrize(
    ("line", "condition"),
    [
        (5, "self.kind == 'luspo'"),
        (7, "not self.kind == 'grpo' and not self.kind == 'luspo'"),
        (13, "(self.beta or self.tau) and self.unbiased"),
        (16, "unused is called"),
        (21, "exists(path)"),
    ],
)
def test_a_line_is_guarded_by_its_branches_and_by_those_of_its_only_call(line, condition):
    assert Guards(SOURCE).condition(line) == condition


def test_the_feature_that_a_condition_speaks_of_is_tried_first():
    features = {
        "sapo": {"flags.loss_type": "sapo"},
        "luspo": {"flags.loss_type": "luspo"},
        "kl": {"flags.beta": 0.1},
    }
    assert likeliest("self.loss_type == 'luspo'", features) == ["luspo", "sapo"]
    assert likeliest("self.use_vllm", features) == []


CONFIG = """
class GRPOConfig(TrainingArguments):
    num_generations: int = field(default=8, metadata={"help": "How many."})
    max_completion_length: int = field(default=256)
    num_iterations: int = field(default=1)
    beta: float = field(default=0.0)
    loss_type: str = field(default="grpo", metadata={"help": "`'grpo'`, or `'novel'` if a='b'."})
    knob: float | None = field(default=None)
    shiny: list = field(default_factory=list)
"""


def grid_of(name, root, *changes):
    project = Project(root)
    return Grid(project, project.catalog.one(name).overridden(changes), root, seed=1)


def test_trl_gets_the_features_of_the_config_class_in_its_tree(tmp_path):
    assert config_fields(CONFIG)["num_generations"].default == 8
    (tmp_path / "trl/trainer").mkdir(parents=True)
    (tmp_path / "trl/trainer/grpo_config.py").write_text(CONFIG)
    stack = grid_of("trl-cpu", tmp_path).of_stack
    names = {
        "beta",
        "num_iterations",
        "num_generations",
        "max_completion_length",
        "loss_type-novel",
        "knob",
    }
    assert stack.features.keys() == names
    assert stack.features["loss_type-novel"].needs == {"params.flags.num_iterations": 2}
    assert (stack.features["knob"].set, stack.guessed) == ({"params.flags.knob": 0.5}, ["knob"])
    assert stack.uncovered["shiny"] == "It is new to this release of converge."


def test_trl_sizes_its_controls_by_the_defaults_of_the_config_class(tmp_path):
    (tmp_path / "trl/trainer").mkdir(parents=True)
    more = "    gradient_accumulation_steps: int = field(default=8)\n"
    (tmp_path / "trl/trainer/grpo_config.py").write_text(CONFIG + more)
    cells = grid_of("trl-cpu", tmp_path).cells(None)
    assert cells["accumulated"].head["params.flags.gradient_accumulation_steps"] == 32
    assert not cells.keys() & {"sampler_logprobs", "rewards_shifted"}  # It has no such methods.


@pytest.mark.skipif(not find_spec("trl"), reason="trl is absent")
def test_trl_sizes_its_controls_to_the_feature_and_leaves_out_those_that_do_not_hold(tmp_path):
    grid = grid_of("trl-cpu", tmp_path)
    assert "It is new to this release of converge." not in grid.of_stack.uncovered.values()
    assert len(grid.cells(None)) == 11
    cells = grid.cells("steps_per_generation")
    assert cells.keys() == grid.cells(None).keys() - {
        "two_ranks",
        "generated_in_halves",
        "twin_loss",
    }
    assert cells["accumulated"].head["params.flags.steps_per_generation"] == 8
    assert cells["resumed"].stop == {"max_steps": 2, "params.schedule_steps": 200}
    longer = grid.cells("steps_per_generation+num_iterations")["resumed"]
    assert (longer.stop["max_steps"], longer.steps) == (4, 6)
    assert "idle_features" not in grid.cells("beta+entropy_coef")


@pytest.mark.parametrize(
    "name", ["gsm8k-cpu", "glm-async-cpu", "verl-cpu", "skyrl-dapo*", "miles-qwen*4g"]
)
def test_the_stacks_accept_their_own_features(name, tmp_path):
    project = Project(tmp_path)
    grid = Grid(project, project.catalog.select([name])[0], tmp_path, seed=1)
    plans = [*map(grid.effect, grid.features), *grid.cells(None).values()]
    assert len(plans) > 10
    assert [plan.refusal for plan in plans if plan.refusal] == []


def test_a_setting_or_a_loss_that_is_new_in_verl_is_reported_as_uncovered(tmp_path):
    files = {
        "workers/config/actor.py": "class ActorConfig:\n    strategy: str\n    novel: float = 0",
        "trainer/ppo/core_algos.py": '@register_policy_loss("gspo")\n@register_policy_loss("new")',
    }
    for name, text in files.items():
        (path := tmp_path / "verl" / name).parent.mkdir(parents=True)
        path.write_text(text)
    assert grid_of("verl-cpu", tmp_path).of_stack.uncovered.keys() == {"novel", "loss_mode-new"}


def test_every_setting_of_the_reference_trainers_loss_is_a_feature(tmp_path):
    assert LossConfig.model_fields.keys() <= grid_of("glm-async-cpu", tmp_path).features.keys()


@pytest.mark.skipif(not find_spec("trl"), reason="trl is absent")
@pytest.mark.parametrize(
    ("batch", "accumulation", "group", "absent"),
    [
        (32, 1, 8, set()),
        (1, 8, 4, {"twin_loss"}),
        (6, 3, 3, {"twin_loss"}),
        (5, 3, 5, {"twin_loss", "two_ranks", "generated_in_halves"}),
    ],
)
def test_trl_divides_any_batch_or_says_why_not(batch, accumulation, group, absent, tmp_path):
    keys = ["per_device_train_batch_size", "gradient_accumulation_steps", "num_generations"]
    values = zip(keys, (batch, accumulation, group), strict=True)
    grid = grid_of("trl-cpu", tmp_path, *(f"params.flags.{key}={value}" for key, value in values))
    assert grid.uncovered().keys() & grid.of_stack.all_controls.keys() == absent
    for name in {"accumulated", "two_ranks", "generated_in_halves"} - absent:
        head = grid.cells(None)[name].head
        size, steps, per_generation = (
            head[f"params.flags.{key}"] for key in (*keys[:2], "steps_per_generation")
        )
        assert size * steps * head.get("params.processes", 1) == batch * accumulation
        assert steps == per_generation * (2 if name == "generated_in_halves" else 1)
        assert (size, steps) != (batch, accumulation) or name == "generated_in_halves"


def test_a_run_is_not_reused_once_the_stacks_script_has_changed(tmp_path, monkeypatch):
    project = Project(tmp_path)
    session = Session(project, LocalLauncher())
    templates = [project.catalog.one("trl-cpu")]

    def key():
        with prepared(session, templates, VerifyRequest(["plain"], ["checkpointed"])) as (one,):
            return one.runner.first_launches(one.runner.grid.cells(None)["checkpointed"])[0].key

    before = key()
    assert key() == before
    (edited := project.home / "resume.py").write_text("print('a later release')")
    monkeypatch.setattr(trl_resume, "__file__", str(edited))
    assert key() != before
