import os
import subprocess

import pytest

from harness.tools.importers.bash_syntax import parse_file, parts_of
from harness.tools.importers.bash_words import Scope, known


def test_a_script_becomes_a_recipe_of_the_same_name(upstream):
    upstream.script(before="export NCCL_DEBUG=INFO", overrides="policy.lr=1e-6")
    upstream.write("tests/test_suites/nightly.txt", "# SFT\ntests/test_suites/llm/sft-tiny.v2.sh\n")
    upstream.write("tests/test_suites/release.txt", "# tests/test_suites/llm/sft-tiny.v2.sh\n")
    recipe, left_out = upstream.imported()
    assert recipe.model_dump(exclude_defaults=True) == {
        "name": "sft-tiny.v2",
        "stack": "nemo-rl",
        "suites": ["nightly"],
        "resources": {"nodes": 2, "gpus": 8},
        "max_steps": 100,
        "segments": 3,
        "timeout": 5400,
        "env": {"NCCL_DEBUG": "INFO"},
        "params": {
            "entrypoint": "examples/run_sft.py",
            "config": "examples/configs/recipes/llm/sft-tiny.v2.yaml",
            "algorithm": "sft",
            "overrides": {"policy.lr": 1e-6},
        },
        "checks": [{"check": 'mean(data["train/loss"], -6, -1) < 0.5'}],
    }
    assert left_out == []


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("k=True", True),
        ("k=null", None),
        ("k=00:03:45:00", "00:03:45:00"),
        ("k=007", "007"),
        ("\"k='12'\"", "12"),
        ("'k=[1,[a,\"b,c\"],{x:0.5}]'", [1, ["a", "b,c"], {"x": 0.5}]),
        ("k=$MAX_STEPS", 100),
        ("k=$((MAX_STEPS / 3 - 1))", 32),
        ("k=$EXP_DIR/x", "/RUN_DIR/x"),
        ("k=$EXP_NAME", "sft-tiny.v2"),
        ("k=${LR:-1e-6}", "${oc.decode:${oc.env:LR,'1e-6'}}"),
        ("k=$MODEL/chat", "${oc.env:MODEL}/chat"),
        ('k="${MODEL:-Qwen/Qwen3-1.7B}"', "${oc.env:MODEL,Qwen/Qwen3-1.7B}"),
        ("\"k='{{ 7 * 7 }} {% if %} {{# x'\"", "{{ 7 * 7 }} {% if %} {{# x"),
    ],
)
def test_overrides_keep_their_type(upstream, written, value):
    upstream.script(overrides=written)
    assert upstream.imported()[0].params["overrides"] == {"k": value}


@pytest.mark.parametrize(
    ("written", "check"),
    [
        (r'"data[\"a\"][\"$MAX_STEPS\"] < 1"', 'data["a"][MAX_STEPS] < 1'),
        ("\"data['a']['${MAX_STEPS}'] < 1\"", "data['a'][MAX_STEPS] < 1"),
        ("""'data["a"]["'$MAX_STEPS'"] < 1'""", 'data["a"][MAX_STEPS] < 1'),
        ("\"len(data['a']) == $MAX_STEPS\"", "len(data['a']) == MAX_STEPS"),
        ("""--table-width 90 'data["a: b"]["3"] < 1'""", 'data["a: b"]["3"] < 1'),
    ],
)
def test_checks_follow_max_steps(upstream, written, check):
    upstream.script(checks=written)
    assert upstream.imported()[0].check_texts(advisory=False) == [check]


def test_words_expand_as_bash_expands_them(tmp_path):
    line = (
        r"""printf '%s\n' a\ b "c\"d \x $V  $V" $V'$V' x${V}y "${L[@]}" ${E:-f} $((-7 / 2 * 2))"""
    )
    (tmp_path / "line.sh").write_text(line)
    scope = Scope({"V": [("1 2",)], "L": [("p q",), ("r",)], "E": [()]})
    [command] = parts_of(parse_file(tmp_path, "line.sh"))
    by_bash = subprocess.check_output(["bash", "-c", f"V='1 2' L=('p q' r) E=; {line}"], text=True)
    assert [known(word) for word in scope.words(parts_of(command))][2:] == by_bash.splitlines()


def test_a_wrapper_has_its_own_name_config_and_resources(upstream):
    upstream.script("grpo-base")
    upstream.raw_script(
        "grpo-base-tq_simple",
        "SCRIPT_DIR=$(pwd)\nNUM_NODES=2\nNUM_MINUTES=30\nMAX_STEPS=5\n"
        'source "$SCRIPT_DIR/common-tq.env"\nexport EXP_NAME="$TQ_EXP_NAME"\n'
        'bash "$SCRIPT_DIR/$BASE_RECIPE.sh" extra=1 "$@"\n',
    )
    recipe, _ = upstream.imported("grpo-base-tq_simple")
    assert recipe.params["config"].endswith("llm/grpo-base-tq_simple.yaml")
    assert (recipe.timeout, recipe.params["overrides"]) == (1800, {"extra": 1})
    assert recipe.max_steps == 100  # The base script sets its own.


def test_a_config_that_uses_less_than_is_reserved_stays_so(upstream):
    upstream.script()
    upstream.write("examples/configs/base.yaml", "cluster: {num_nodes: 1, gpus_per_node: 8}")
    upstream.write("examples/configs/recipes/llm/sft-tiny.v2.yaml", "defaults: ../../base.yaml")
    recipe, _ = upstream.imported()
    assert (recipe.resources.nodes, recipe.params["overrides"]) == (2, {"cluster.num_nodes": 1})


@pytest.mark.parametrize(
    ("piece", "text", "reason"),
    [
        ("before", "unset CI", "the trainer's own shell"),
        ("before", "if [[ -f x ]]; then export A=1; fi", "the trainer's own shell"),
        ("before", "SEGMENT_SIZE=2", "launch tooling"),
        ("before", "export CACHE=$HF_HOME/vllm", "depends on the site"),
        ("before", 'if [[ -n "${FAST:-}" ]]; then MAX_STEPS=1; fi', "A branch"),
        ("overrides", "sft.seed=$SEED", "The harness sets this"),
        ("overrides", "logger.log_dir=/shared", "The harness sets this"),
    ],
)
def test_nothing_is_dropped_silently(upstream, piece, text, reason):
    upstream.script(**{piece: text})
    recipe, [omission] = upstream.imported()
    assert reason in omission.reason
    assert omission.text == text.removeprefix("export ").replace("$SEED", "${oc.env:SEED}")
    assert (recipe.max_steps, len(recipe.checks)) == (100, 1)
    assert omission.text in (upstream.project / "recipes/llm/sft-tiny.v2.yaml").read_text()


def test_the_seed_is_the_configs_unless_the_script_overrides_it(upstream):
    upstream.script("a")
    upstream.script("b", overrides="sft.seed=0")
    upstream.write("examples/configs/recipes/llm/a.yaml", "sft: {seed: 42}")
    assert [upstream.imported(name)[0].seed for name in "ab"] == [42, 0]


def test_a_variable_that_must_be_set_is_passed_by_name(upstream):
    upstream.script(before='if [[ -z "$TOKEN" ]]; then exit 1; fi')
    assert upstream.imported()[0].pass_env == ["TOKEN"]


def test_the_work_around_training_does_what_the_script_did(upstream, tmp_path):
    before = """\
DATA="$EXP_DIR/my data"
WORDS=(a 'b {{ c')
COUNT=$(echo "${WORDS[@]}" | wc -w)
save() { echo "$1" >> "$DATA"; }
cd tests
for word in "${WORDS[@]}" $COUNT "$(basename $PWD)" ${UNSET:-x}; do save "$word"; done
cd -
"""
    after = """\
echo evaluating | tee $RUN_LOG
echo evaluating > "$RUN_LOG"
echo "score=0.$MAX_STEPS" 2>&1 | tee ${RUN_LOG}.eval
sed 's/score=\\(.*\\)/{"score": \\1}/' ${RUN_LOG}.eval > $EXP_DIR/e.json
uv run tests/check_metrics.py $EXP_DIR/e.json 'data["score"] > 0.05'
"""
    upstream.script(before=before, overrides='"data=$DATA"', after=after)
    recipe, left_out = upstream.imported()
    env = {"PATH": os.environ["PATH"], "CONVERGE_RUN_DIR": str(tmp_path)}
    (tmp_path / "run.log").write_text("trained\n")
    for command in recipe.setup + recipe.after:
        subprocess.run(command, cwd=upstream.checkout, env=env, check=True)
    assert (tmp_path / "my data").read_text().splitlines() == ["a", "b {{ c", "4", "tests", "x"]
    assert (tmp_path / recipe.after_metrics).read_text() == '{"score": 0.100}\n'
    assert (tmp_path / "run.log").read_text() == "trained\nevaluating\n"
    assert (recipe.checks[-1].check, left_out) == ('data["score"] > 0.05', [])


@pytest.mark.parametrize(
    ("line", "searches"),
    [
        ('grep -q "Draft Loss:" $RUN_LOG', {"must_appear": [{"text": "Draft Loss:"}]}),
        ('grep -qE "a(b)?" "$RUN_LOG"', {"must_appear": [{"regex": "a(b)?"}]}),
        ('grep -q "a(b).*" "$RUN_LOG"', {"must_appear": [{"regex": r"a\(b\).*"}]}),
        ('assert_not_grep "Fake" "$RUN_LOG" "why"', {"must_not_appear": [{"text": "Fake"}]}),
        ("if grep -qF a.b $RUN_LOG; then exit 1; fi", {"must_not_appear": [{"text": "a.b"}]}),
        ("if ! grep -q a $RUN_LOG; then echo no; exit 1; fi", {"must_appear": [{"text": "a"}]}),
        ("grep -qv a $RUN_LOG", None),
        ("grep -q 'a\\|b' $RUN_LOG", None),
        ("if grep -q a $RUN_LOG; then exit 0; fi", None),
    ],
)
def test_a_plain_search_of_the_log_becomes_a_check_and_any_other_is_run(upstream, line, searches):
    upstream.script(after=line)
    recipe, _ = upstream.imported()
    assert recipe.log_checks.model_dump(exclude_defaults=True) == (searches or {})
    assert [line in command[-1] for command in recipe.after] == ([] if searches else [True])


def test_an_impossible_check_is_listed_and_the_others_are_kept(upstream):
    upstream.script(checks="""'data["a"]["450"] < 1' 'max(data["a"]) < 2'""")
    recipe, [omission] = upstream.imported()
    assert recipe.check_texts(advisory=False) == ['max(data["a"]) < 2']
    assert "Step 450 cannot exist" in omission.reason


@pytest.mark.parametrize(
    ("pieces", "reason"),
    [
        ({"overrides": "lr=$(cat lr.txt)"}, "Only running $(cat lr.txt)"),
        ({"before": "for i in 1; do LR=$i; done", "overrides": "lr=$LR"}, "Only running"),
        ({"overrides": '"tags=${TAGS:-a,b}"'}, "no plain word"),
        ({"overrides": "--multirun"}, "is no override"),
        ({"overrides": "checkpointing.enabled=False"}, "needs checkpoints"),
        ({"after": "uv run examples/run_dpo.py --config $CONFIG_PATH"}, "trains twice"),
        ({"before": "exit 0"}, "No command of the form"),
        ({"before": "cd examples"}, "another folder"),
        ({"after": "NUM_NODES=$(nproc)"}, "NUM_NODES is not a whole number"),
        ({"after": "NUM_NODES=$((1 / 0))"}, "NUM_NODES is not a whole number"),
        ({"after": "if then fi ("}, "does not parse as bash"),
        ({"before": "source $0"}, "over 20 files"),
        ({"before": "source ../../../../outside.env"}, "outside the checkout"),
        ({"before": "X=ab\n" + "X=$X$X\n" * 40}, "over 100,000 characters"),
        ({"before": "X=$((" + "(" * 2000 + "1" + ")" * 2000 + "))"}, "nests too deeply"),
        ({"after": "#" * 1_000_000}, "over the limit"),
    ],
)
def test_a_script_that_would_train_something_else_is_skipped(upstream, pieces, reason):
    upstream.script("good")
    upstream.script("odd", **pieces)
    outcome = upstream.outcome()
    assert [recipe.file.stem for recipe in outcome.recipes] == ["good"]
    [skipped] = outcome.skipped
    assert reason in skipped.reason
