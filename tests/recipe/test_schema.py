from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from harness import yaml_files
from harness.recipe.schema import keys_of, schema_of

ROOT = Path(__file__).parents[2]


def faults(kind, text):
    validator = Draft202012Validator(schema_of(kind))
    return [error.message for error in validator.iter_errors(yaml_files.parse(text))]


@pytest.mark.parametrize("kind", ["recipe", "suites", "site"])
def test_the_schema_is_valid_and_describes_every_key(kind):
    Draft202012Validator.check_schema(schema_of(kind))
    missing = [key for key, _, description in keys_of(kind) if not description]
    assert [key for key in missing if not key.startswith(("slurm.", "ray."))] == []


def test_every_bundled_recipe_is_accepted_as_written():
    validator = Draft202012Validator(schema_of("recipe"))
    for path in (ROOT / "recipes").rglob("*.yaml"):
        validator.validate(yaml_files.read_mapping(path))


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("recipe", "extends: a.yaml\nmax_steps: '{{ n }}'\nresources: {gpus: '{{ n }}'}\nenv:"),
        ("recipe", "timeout: 1h30m\nenv: {A: 1, B: true}\ncommand: [a, 1e-3]\nsetup: [a, b]"),
        ("recipe", "checks: [a, {check: b, waive: {no-gate: c}}]\nafter: [[a], [b, 2]]"),
        ("recipe", "log_checks: {must_appear: [a, 404, {regex: b}]}\nhardware: 4090"),
        ("recipe", "quarantine: {reason: a, until: 2027-01-31}\nmatrix: [{n: 1}]"),
        ("suites", "nightly: {timeout: 90, checks: [a]}"),
        ("site", "poll: 5s\nsuites: {a: {false_reds: 1/month}}\nrunners: [{label: a, gpus: 8}]"),
    ],
)
def test_what_the_harness_takes_is_accepted(kind, text):
    assert faults(kind, text) == []


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("recipe", "max_step: 1"),
        ("recipe", "max_steps: soon"),
        ("recipe", "max_steps: 0"),
        ("recipe", "resources: {gpu: 1}"),
        ("recipe", "command: python train.py"),
        ("recipe", "env: {A-B: c}"),
        ("recipe", "checks: [{advisory: true}]"),
        ("recipe", "compare: {expect: better}"),
        ("suites", "nightly: {name: a}"),
        ("site", "suites: {a: {gpu_hour: 1}}"),
        ("site", "max_reruns: -1"),
    ],
)
def test_a_mistake_is_flagged(kind, text):
    assert faults(kind, text)
