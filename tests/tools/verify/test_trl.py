"""The controls that the trl stack adds from outside, on the real `GRPOTrainer`."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from harness import api
from harness.recipe.project import Project

pytestmark = pytest.mark.skipif(not find_spec("trl"), reason="trl is absent")
CONTROLS = ["sampler_logprobs", "rewards_shifted", "evaluated", "idle_features", "twin_loss"]
CONTROLS.append("generated_in_halves")

# No bug, though half of the groups have rewards that lie so close that a shift would round them.
SOUND = """
said = digits_said

def digits_said(prompts, completions, **_):
    rewards = zip(prompts, said(prompts, completions), strict=True)
    return [1000 + reward / 7 if prompt < "5" else reward for prompt, reward in rewards]
"""

# One bug for each of CONTROLS, in that order. None shows in a plain run or under another control.
BUGS = """
score, evaluate, loss = (
    getattr(GRPOTrainer, name)
    for name in ("_generate_and_score_completions", "evaluate", "compute_loss")
)

def faulty_score(self, inputs):
    self.generation_config.temperature = 0.8
    batch = score(self, inputs)
    batch["advantages"] += self._metrics["train" if self.model.training else "eval"]["reward"][-1]
    batch["num_items_in_batch"] += 20
    return batch

def faulty_evaluate(self, *args, **kwargs):
    self.generation_config.max_new_tokens = 3
    return evaluate(self, *args, **kwargs)

GRPOTrainer._generate_and_score_completions, GRPOTrainer.evaluate = faulty_score, faulty_evaluate
GRPOTrainer.compute_loss = lambda self, *a, **k: loss(self, *a, **k) * (
    1.5 if self.beta else 1.05 if self.args.steps_per_generation == 2 else 1
)
"""


UNSCALED = """
loss = GRPOTrainer.compute_loss
GRPOTrainer.compute_loss = lambda self, *a, **k: loss(self, *a, **k) * (
    1.1 if self.loss_type == "bnpo" and self.args.gradient_accumulation_steps > 2 else 1
)
"""


@pytest.fixture
def verify(tmp_path, monkeypatch):
    """The bundled recipe, with some code put in before its `main`."""
    monkeypatch.delenv("CONVERGE_HOME", raising=False)
    recipe = Path(Project(tmp_path).catalog.one("trl-cpu").path)
    (folder := tmp_path / "recipes").mkdir()
    (folder / "mine.yaml").write_text(recipe.read_text())

    def verify(code, feature, controls):
        script = recipe.with_name("copy_digits.py").read_text()
        (folder / "copy_digits.py").write_text(script.replace("def main()", f"{code}\ndef main()"))
        (found,) = api.verify("mine", features=[feature], controls=controls, steps=2, root=tmp_path)
        return {cell.control: cell for cell in found.cells}

    return verify


@pytest.mark.parametrize(
    ("bugs", "status"), [(SOUND, "pass"), (BUGS, "fail")], ids=["sound", "bugs"]
)
def test_each_holds_on_trl_and_fails_on_its_bug(bugs, status, verify):
    cells = verify(bugs, "plain", CONTROLS)
    assert {name: cell.status for name, cell in cells.items()} == dict.fromkeys(CONTROLS, status)


def test_the_waiver_for_bnpo_hides_no_wrong_scale(verify):
    cell = verify(UNSCALED, "loss_type-bnpo", ["accumulated"])["accumulated"]
    assert (cell.status, round(cell.size, 3)) == ("fail", 0.1)
