"""Reading fault files, and which recipes a fault reaches."""

import pytest

from harness.recipe.model import Recipe
from harness.recipe.project import Project
from harness.tools.audit import catalogue
from harness.tools.audit.catalogue import offered_faults, read_faults
from harness.tools.audit.faults import AuditError, Fault

ABOUT = "name: a, mechanism: m, report: r"
RECIPE = Recipe(
    name="glm-cpu",
    stack="builtin",
    params={"kl": 0.1, "off": 0, "parts": {"filter": "mixed"}, "policy.lr": 1e-6, "sizes": [4]},
    env={"FLAG": 0, "RANKS": 2},
    controls={"split": {"set": {"params.ranks": 2}}},
)


@pytest.mark.parametrize(
    ("reach", "reaches"),
    [
        ({}, True),
        ({"stack": "command"}, False),
        ({"recipes": ["vlm*", "glm-*"]}, True),
        ({"recipes": "vlm*"}, False),
        ({"needs": {"params.kl": True, "params.parts.filter": "mixed"}}, True),
        ({"needs": {"params.kl": True, "params.off": True}}, False),
        ({"needs": [{"params.absent": True}, {"params": {"kl": 0.1}}]}, True),
        ({"needs": {"params.absent": False, "params.off": False, "env.FLAG": False}}, True),
        ({"needs": {"params.policy.lr": 1e-6, "params.sizes.0": 4, "env.RANKS": 2}}, True),
        ({"needs": {"params.kl.deeper": True}}, False),
        ({"needs": {"controls.split": True, "controls.*.set.params.ranks": 2}}, True),
        ({"needs": {"controls.*.stop": True}}, False),
    ],
)
def test_reach(reach, reaches):
    fault = Fault(name="a", mechanism="m", report="r", set={"params.lr": 0}, **reach)
    assert fault.reaches(RECIPE) == reaches


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a", "must be a list of faults"),
        ("- [", "not valid YAML"),
        (f"- {{{ABOUT}}}", "a: Give either set .* or patch"),
        (f"- {{{ABOUT}, set: {{params.a: 1}}, patch: x}}", "not both"),
        (f"- {{{ABOUT}, sett: {{params.a: 1}}}}", "Did you mean 'set'"),
        ("- {mechanism: m, report: r, set: {params.a: 1}}", "fault 1: name: This key is required"),
        (f"- {{{ABOUT}, set: {{lr: 1}}}}", r"Did you mean 'params.lr'\?$"),
        (f"- {{{ABOUT}, set: {{params.a: [1]}}}}", "must be one value"),
        (f"- {{{ABOUT}, set: {{checks.0: x}}}}", "how a run is judged"),
        (f"- {{{ABOUT}, set: {{name: x}}}}", "only in the recipe's file"),
        (f"- {{{ABOUT}, patch: gone.patch}}", "gone.patch: It cannot be read"),
        (f'- {{{ABOUT}, patch: "x = 1\\ny = 2"}}', "no unified diff"),
        (f"- {{{ABOUT}, set: {{params.a: 1}}}}\n" * 2, "a fault of this name already"),
        ("#" * 1_000_001, "over the limit of 1,000,000 bytes"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(AuditError, match=f"bad.yaml: .*{message}"):
        read_faults(tmp_path)


def test_values_keep_their_type_and_are_never_templates(tmp_path):
    values = "{params.a: 1e-6, params.b: '1', params.c: '{{ seed }}', params: {d: null}}"
    (tmp_path / "a.yml").write_bytes(f"\ufeff- {{{ABOUT},\r\n   set: {values}}}\r\n".encode())
    (tmp_path / "_draft.yaml").write_text("not a list")
    (tmp_path / "empty.yaml").write_text("# None yet.")
    (fault,) = read_faults(tmp_path).values()
    assert [override.value for override in fault.overrides] == [1e-6, "1", "{{ seed }}", None]
    assert type(fault.overrides[2].value).__name__ == "Verbatim"


def test_bundled_faults_are_offered_for_the_stacks_in_use_and_can_be_replaced(lab, monkeypatch):
    def entry(name, stack):
        return f"- {{name: {name}, mechanism: old, report: r, stack: {stack}, set: {{env.A: 1}}}}\n"

    bundled = lab.root / "bundled"
    bundled.mkdir()
    (bundled / "all.yaml").write_text(entry("a", "builtin") + entry("b", "builtin"))
    monkeypatch.setattr(catalogue, "bundled_faults", lambda: bundled)
    own = Recipe(name="mine", stack="command")
    with pytest.raises(AuditError, match="There is no fault to plant"):
        offered_faults(Project(), [own])
    lab.faults(b="gap")
    assert [fault.name for fault in offered_faults(Project(), [own])] == ["b"]
    offered = offered_faults(Project(), [own, RECIPE])
    assert [(f.name, f.mechanism) for f in offered] == [("a", "old"), ("b", "How b works.")]
