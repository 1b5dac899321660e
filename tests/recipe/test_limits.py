import json

import pytest

from harness import yaml_files
from harness.errors import BadValue, RecipeError
from harness.recipe.project import Project
from harness.recipe.render import render

HEAD = "stack: command\ncommand: [train]\nmetrics: log.jsonl\n"
LONG = "x" * 200_000
TEMPLATES = [
    "{{ 'x' * 10**9 }}",
    "{{ 10**9 * [1] }}",
    "{{ [['x' * 1000] * 1000] * 1000 }}",
    "{{ 9 ** (9 ** 9) }}",
    "{% set n = namespace(v=9) %}{% for i in range(99) %}{% set n.v = n.v * n.v %}{% endfor %}",
    "{% set n = namespace(v='x') %}{% for i in range(99) %}{% set n.v = n.v ~ n.v %}{% endfor %}",
    "{% set n = namespace(v=1) %}{% for i in range(99) %}"
    "{% set n.v = namespace(a=n.v, b=n.v) %}{% endfor %}{{ n }}",
    "{% for i in range(9999) %}" * 3 + "{% endfor %}" * 3,
    "{% set s = 'x' * 99999 %}" + "{% for i in s %}" * 3 + "{% endfor %}" * 3,
    "{% for i in range(9999) %}" + LONG + "{% endfor %}",
    "{% for i in [[1]] recursive %}{{ loop([1, 2]) }}{% endfor %}",
    "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(40) }}",
    "{{ range(10**30) | list }}",
    "{{ 'x' | center(10**10) }}",
    "{{ 'x' | center(width=10**10) }}",
    "{{ ['x'] | map('center', 10**10) | first }}",
    "{% filter center(10**10) %}x{% endfilter %}",
    "{{ ('x\\n' * 999) | indent(10**6 - 1) }}",
    "{{ [1] | batch(10**10, 0) | list }}",
    "{{ [1] | slice(10**10) | list }}",
    "{{ [[1]] | tojson(10**10) }}",
    "{{ 1 | round(10**9, 'ceil') }}",
    "{{ ('x' * 50000) | replace('', 'y' * 50000) }}",
    "{{ ('x' * 50000) | join('y' * 50000) }}",
    "{{ ('<>' * 400000) | striptags }}",
    "{{ ('x' * 50000).join('y' * 50000) }}",
    "{{ ('x' * 50000).translate({120: 'y' * 50000}) }}",
    "{{ ('\\t' * 9999).expandtabs(999999) }}",
    "{{ 'x'.ljust(10**10) }}",
    "{{ ('x' | attr('zfill'))(10**10) }}",
    "{{ 'x'.encode().rjust(10**10) }}",
    "{{ (1).to_bytes(10**10, 'big') }}",
    "{{ '%9999999999d' % 1 }}",
    "{{ '%(a(b))9999999999d' % {'a(b)': 1} }}",
    "{{ '%.*f' | format(10**9, 1) }}",
    "{{ ('%(a)s' * 99999) % {'a': 'x' * 99999} }}",
    "{{ '{:9999999999}'.format(1) }}",
    "{{ '{:{}{}}'.format(1, '99999', '99999') }}",
    "{{ ('{0}' * 99999).format('x' * 99999) }}",
    "{{ lipsum(10**9) }}",
    "{{ " + "(" * 3000 + "1" + ")" * 3000 + " }}",
    "{{ 1 }}" * 99999,
]
DOCUMENTS = {
    "merge keys": "env:\n  m0: &m0 {a: b}\n"
    + "".join(f"  m{n + 1}: &m{n + 1} {{<<: [{f'*m{n}, ' * 9}]}}\n" for n in range(12)),
    "aliased text": f"params: {{a: &a {LONG}, b: [{'*a, ' * 9999}]}}",
    "aliased key": f"params: {{a: &a {LONG}, b: [{'{*a : 1}, ' * 9999}]}}",
    "nesting": "params: " + "[" * 99999,
    "nested aliases": "params:\n  a0: &a0 x\n"
    + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)),
    "number": "max_steps: 0x" + "f" * 99999,
    "doubling": "params:\n  a0: xx\n"
    + "".join(f"  a{n + 1}: '{{{{ params.a{n} }}}}{{{{ params.a{n} }}}}'\n" for n in range(60)),
    "many references": f"params: {{a: {LONG}, b: [" + "'{{ params.a }}', " * 9999 + "]}",
    "matrix times size": f"name: 'r{{{{ n }}}}'\nparams: {{a: {LONG}}}\nmatrix: "
    + json.dumps([{"n": n} for n in range(1000)]),
    "matrix times work": "name: 'r{{ n }}'\ndescription: \"{{ 'x' * 999999 }}\"\nmatrix: "
    + json.dumps([{"n": n} for n in range(1000)]),
} | {text[:70]: f"description: {json.dumps(text)}" for text in TEMPLATES}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_what_would_take_too_much_is_refused_with_its_limit(write, name):
    write("big.yaml", HEAD + DOCUMENTS[name])
    with pytest.raises(RecipeError, match="limit") as refusal:
        Project().catalog.all()
    assert len(str(refusal.value)) < 500


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ range(3) | map('string') | join(',') }}", "0,1,2"),
        ("{{ '%05.1f' % 2 }} {{ '{:>3}'.format(n) }} {{ '%s' | format(n) }}", "002.0   4 4"),
        ("{% for a, b in {'x': 1}.items() if b %}{{ a }}{{ loop.index }}{% endfor %}", "x1"),
        ("{% macro m(a=2) %}{{ caller() }}{{ a }}{% endmacro %}{% call m() %}c{% endcall %}", "c2"),
        (
            "{% filter upper %}a{% endfilter %}{% set b | upper %}b{% endset %}{{ b }}",
            "AB",
        ),
        ("{{ 'abc'[1:] ~ (missing | default('d')) ~ (missing is defined) }}", "bcdFalse"),
        ("{{ [n, 2 ** 10, 1.5 | round | int, 7 % n] }}", [4, 1024, 2, 3]),
        ("{{ ('a b ' * 2000) | replace('a', 'z' * 200) | length }}", 406_000),
    ],
)
def test_ordinary_templates_are_unharmed(template, value):
    assert render({"key": template}, {"n": 4}) == {"key": value}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (
            "a: [=, <<, 1e-6, 2026-01-05]\n1: b\n---\n",
            {"a": ["=", "<<", 1e-6, "2026-01-05"], "1": "b"},
        ),
        ("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}", {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}),
        ('a: [::1, no, 010, "\\ud83d"]', {"a": ["::1", "no", 10, "\ud83d"]}),
        ("a: |\n  x\t\n  \ty\n", {"a": "x\t\n\ty\n"}),
    ],
)
def test_yaml_is_read_as_version_1_2(text, value):
    assert yaml_files.parse(text) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb:\t2", "Line 2 .* Replace its tabs"),
        ("a: &a {x: 1}\nb: {<<: *a, y: 1, y: 2}", "Line 2 .* duplicate key 'y'"),
        ("a: &a [*a]", "no anchor &a ends above it"),
        ("a: 1\n---\nb: 2", "second document"),
        ("a: 2026-13-01", "Line 1 .* quote it"),
        ("a: !!binary aGk=", "only text, numbers"),
        ("a: !!python/name:os.system", "Line 1"),
        ("a: !!bool maybe", "Line 1"),
        ("%YAML 1.9\n---\na: 1", "not YAML"),
        (b"a: \xe9", "UTF-8"),
    ],
)
def test_bad_yaml_is_explained(text, message):
    with pytest.raises(BadValue, match=message):
        yaml_files.parse(text)
