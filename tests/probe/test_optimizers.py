"""The inner functions run in another process, with the names that forking_server.py gives them."""

import inspect
import itertools
import json
import math
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from harness.probe.converge_probe import log
from harness.runs.probing import read_probe

torch = network = backward = joined = None


@pytest.fixture(scope="module")
def server():
    command = [sys.executable, str(Path(__file__).with_name("forking_server.py"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        yield process


@pytest.fixture
def run(server, tmp_path):
    """Gives the probe's metrics as lists, and what the function returned."""
    numbers = itertools.count()

    def run(function, *arguments, nudge=0, folder=None, probe=True, problems=0):
        run_dir = tmp_path / (folder or str(next(numbers)))
        env = {log.LOGS_VARIABLE: str(run_dir / "probe"), log.NUDGE_VARIABLE: str(nudge)}
        source = textwrap.dedent(inspect.getsource(function))
        request = {"source": source, "name": function.__name__, "arguments": arguments}
        print(json.dumps(request | {"env": probe and env}), file=server.stdin, flush=True)
        reply = json.loads(server.stdout.readline())
        assert "error" not in reply, reply["error"]
        found = read_probe(run_dir)
        assert len(found.problems) == problems, found.problems
        metrics = {n.removeprefix("probe/"): list(s.values()) for n, s in found.history.items()}
        return metrics, reply["result"]

    return run


def plain(dtype="float32", steps=3):
    model = network().to(getattr(torch, dtype))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    own = {"grad_norm_before_clip": [], "grad_norm": [], "update_norm": []}
    for _ in range(steps):
        backward(model)
        own["grad_norm_before_clip"].append(
            joined(p.grad for p in model.parameters()).norm().item()
        )
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        own["grad_norm"].append(joined(p.grad for p in model.parameters()).norm().item())
        before = joined(model.parameters())
        optimizer.step()
        optimizer.zero_grad()
        own["update_norm"].append((joined(model.parameters()) - before).norm().item())
    return own, joined(model.parameters()).tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_it_measures_what_the_trainer_would_and_changes_nothing(run, dtype):
    metrics, result = run(plain, dtype)
    assert result == run(plain, dtype, probe=False)[1]
    for name, values in result[0].items():
        assert metrics[name] == pytest.approx(values, rel=1e-8)
    assert metrics["lr"] == [0.01] * 3
    assert len({*metrics["weights"], *metrics["initial_weights"]}) == 4


def test_the_order_of_parameters_and_groups_does_not_matter(run):
    def train(reverse):
        model = network()
        listed = list(model.parameters())
        groups = [{"params": [p]} for p in reversed(listed)] if reverse else listed
        optimizer = torch.optim.Adam(groups)
        backward(model)
        optimizer.step()

    assert run(train, True) == run(train, False)


def test_changes_that_keep_the_norms_show_in_the_projections(run):
    def train(change):
        weight = torch.nn.Parameter(torch.zeros(64, 64))
        torch.manual_seed(0)
        gradient = torch.randn(64, 64)
        weight.grad = {"none": gradient, "sign": -gradient, "rows": gradient.roll(1, 0)}[change]
        torch.optim.SGD([weight], lr=1).step()

    base = run(train, "none")[0]
    for change in ("sign", "rows"):
        changed = run(train, change)[0]
        assert changed["grad_norm"] == pytest.approx(base["grad_norm"], rel=1e-12)
        assert changed["weights"] != base["weights"]
        for name in ("grad_projection", "update_projection"):
            assert 0.01 < abs(changed[name][0] - base[name][0]) / base["grad_norm"][0] < 10


def test_the_fingerprint_sees_one_bit_in_any_chunk(run):
    def fingerprints():
        from harness.probe.converge_probe import tensors

        tensors.CHUNK = 8
        meter, found = tensors.TensorMeter(torch), []
        for dtype in (torch.bfloat16, torch.float32, torch.float64):
            weights = torch.arange(1, 21, dtype=dtype)
            variants = [weights, -weights, weights.roll(8), torch.cat([weights, weights[:1] * 0])]
            for index in range(20):
                variants.append(moved := weights.clone())
                moved[index] = moved[index].nextafter(moved[index] * 2)
            assert meter.fingerprint([weights[1:]]) == meter.fingerprint([weights[1:].clone()])
            assert meter.fingerprint([weights[::2]]) == meter.fingerprint([weights[::2].clone()])
            found += [meter.fingerprint([variant]) for variant in variants]
        return found

    found = run(fingerprints)[1]
    assert len(set(found)) == len(found) == 72
    assert all(float(number) == number for number in found)


def test_a_clip_after_the_step_is_not_credited_to_the_next(run):
    def train(set_to_none):
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(3):
            backward(model)
            optimizer.step()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.zero_grad(set_to_none)

    for set_to_none in (True, False):
        metrics, _ = run(train, set_to_none)
        assert "grad_norm_before_clip" not in metrics
        assert min(metrics["grad_norm"]) > 1


def test_every_way_to_clip_gives_the_same_norm_before_it(run):
    def train(way):
        from torch.nn.utils import clip_grad

        model = network()

        class Clipping(torch.optim.SGD):
            def step(self):
                clip_grad.clip_grad_norm_(model.parameters(), 0.1)
                super().step()

        kind = Clipping if way == "in the step" else torch.optim.SGD
        optimizer = kind(model.parameters(), lr=0.01)
        backward(model)
        if way == "twice":
            torch.nn.utils.clip_grad_value_(model.parameters(), 0.1)
            torch.nn.utils.clip_grad_norm_(parameters=model.parameters(), max_norm=0.1)
        elif way == "each":
            for parameter in model.parameters():
                clip_grad.clip_grad_norm_(parameter, 0.1)
        elif way == "with a given norm":
            clip_grad._clip_grads_with_norm_(model.parameters(), 0.1, torch.tensor(100.0))
        optimizer.step()

    whole = run(train, "none")[0]["grad_norm"]
    for way in ("twice", "each", "with a given norm", "in the step"):
        metrics, _ = run(train, way)
        assert metrics["grad_norm_before_clip"] == whole
        assert metrics["grad_norm"][0] < 0.25


def test_wrappers_subclasses_and_closures_log_each_step_once(run):
    def train(way):
        class Subclass(torch.optim.Adam):
            def step(self, closure=None):
                return super().step(closure)

        class Wrapper(torch.optim.Optimizer):
            def __init__(self, parameters):
                self.inner = torch.optim.Adam(parameters)
                super().__init__(parameters, {})

            def step(self, closure=None):
                return self.inner.step(closure)

        model = network()
        torch.optim.Adam(model.parameters())  # one that never steps
        kinds = {"subclass": Subclass, "wrapper": Wrapper}
        optimizer = kinds.get(way.split()[0], torch.optim.Adam)(list(model.parameters()))
        if way == "pickled":
            import pickle

            model, optimizer = pickle.loads(pickle.dumps((model, optimizer)))
        for _ in range(2):
            optimizer.zero_grad()
            if way.endswith("closure"):
                assert optimizer.step(lambda: backward(model)) > 0
            else:
                backward(model)
                optimizer.step()

    base = run(train, "plain")
    for way in ("subclass", "wrapper", "closure", "wrapper with a closure", "pickled"):
        assert run(train, way) == base, way


def test_several_optimizers_are_named_by_size_and_not_by_order(run):
    def train(order):
        model = network()
        parts = [model[0].parameters(), [model[2].weight], [model[2].bias]]
        optimizers = [torch.optim.SGD(parts[index], lr=1 / 2**index) for index in order]
        for _ in range(2):
            backward(model, 1e-3)
            for optimizer in optimizers:
                optimizer.step()

    metrics, _ = run(train, [0, 1, 2])
    assert [metrics[f"lr/optimizer{n}"] for n in (1, 2, 3)] == [[1, 1], [0.5, 0.5], [0.25, 0.25]]
    assert run(train, [2, 0, 1])[0] == metrics


def test_forked_workers_are_told_apart_whichever_starts_first(run):
    def train(order):
        import os

        for scale in order:
            if os.fork() == 0:
                model = network()
                backward(model, scale)
                torch.optim.SGD(model.parameters(), lr=0.1).step()
                os._exit(0)
            os.wait()

    metrics, _ = run(train, [1, 2])
    assert metrics["grad_norm/optimizer2"] == [2 * metrics["grad_norm/optimizer1"][0]]
    assert run(train, [2, 1])[0] == metrics


@pytest.mark.parametrize("fused", [False, True])
def test_a_grad_scaler_is_undone_and_its_skipped_steps_are_not_counted(run, fused):
    def train(enabled, fused):
        model = network()
        optimizer = torch.optim.Adam(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler("cpu", enabled=enabled)
        for factor in [1, float("inf"), 1] if enabled else [1, 1]:
            scaler.scale(model(torch.ones(6)).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    assert run(train, True, fused) == run(train, False, fused)


def test_odd_tensors_are_measured(run):
    def train():
        torch.manual_seed(0)
        table = torch.nn.Embedding(10, 4, sparse=True)
        others = [
            torch.randn(3, dtype=torch.cfloat),
            torch.randn(3, 5).t(),
            torch.tensor(2.0),
            torch.ones(0),
        ]
        others = [torch.nn.Parameter(tensor) for tensor in others]
        unused, frozen = torch.nn.Parameter(torch.ones(2)), torch.ones(2)
        optimizer = torch.optim.SGD([table.weight, *others, unused, frozen], lr=torch.tensor(0.5))
        loss = table(torch.tensor([1, 1, 7])).sum() + sum(p.abs().sum() for p in others)
        loss.backward()
        optimizer.step()
        return table.weight.grad.is_coalesced()

    for nudge in (0, 1):
        metrics, is_coalesced = run(train, nudge=nudge)
        assert metrics["grad_norm"] == pytest.approx([math.sqrt(4 * 4 + 4 + 3 + 15 + 1)])
        assert metrics["update_norm"] == pytest.approx([metrics["grad_norm"][0] / 2])
        assert not is_coalesced


def test_a_diverged_run_logs_nan(run):
    def train():
        model = network()
        backward(model, float("inf"))
        torch.optim.SGD(model.parameters(), lr=1).step()

    assert not math.isfinite(run(train)[0]["update_norm"][0])


def test_a_large_model_is_sampled_for_its_update_but_not_for_its_fingerprint(run):
    def train(touch):
        from harness.probe.converge_probe import optimizers

        optimizers.MAX_COPIED = 4096
        torch.manual_seed(0)
        weight = torch.nn.Parameter(torch.zeros(256, 256))
        weight.grad = torch.randn(256, 256) * (torch.arange(256) % 16)
        weight.grad[0, 1] += touch
        torch.optim.SGD([weight], lr=1).step()

    metrics, touched = run(train, 0)[0], run(train, 1)[0]
    assert metrics["update_norm"] == pytest.approx(metrics["grad_norm"], rel=0.05)
    assert metrics["update_norm"] == touched["update_norm"] != metrics["grad_norm"]
    assert metrics["weights"] != touched["weights"]


def test_a_resumed_launch_replaces_the_steps_after_its_checkpoint(run, tmp_path):
    def train(first, last, saved):
        model = network()
        optimizer = torch.optim.Adam(model.parameters())
        if first > 1:
            for part, state in zip((model, optimizer), torch.load(saved), strict=True):
                part.load_state_dict(state)
        for step in range(first, last + 1):
            torch.manual_seed(step)
            backward(model)
            optimizer.step()
            optimizer.zero_grad()
            if step == 2:
                torch.save([model.state_dict(), optimizer.state_dict()], saved)

    saved = str(tmp_path / "saved.pt")
    whole = run(train, 1, 5, saved)
    run(train, 1, 1, saved, folder="resumed")  # It died before the checkpoint.
    run(train, 1, 4, saved, folder="resumed")
    assert run(train, 3, 5, saved, folder="resumed") == whole


def test_sharded_ranks_log_their_own_part_and_add_no_collective(run, tmp_path):
    def train(rank):
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor.debug import CommDebugMode
        from torch.testing._internal.distributed.fake_pg import FakeStore

        torch.distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=2)
        model = fully_shard(network())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        with CommDebugMode() as collectives:
            optimizer.step()
        return collectives.get_total_counts()

    run(train, 1, folder="both", nudge=1)
    metrics, collectives = run(train, 0, folder="both", nudge=1)
    squares = [metrics[f"grad_norm/rank{rank}"][0] ** 2 for rank in (0, 1)]
    assert squares == pytest.approx([48 + 8 + 32 + 2, 48 + 8 + 16 + 1])
    assert collectives == 0


def test_a_fault_in_the_probe_is_reported_and_the_run_goes_on(run):
    def train():
        weight = torch.nn.Parameter(torch.ones(3, device="meta"))
        weight.grad = torch.ones_like(weight)
        torch.optim.SGD([weight], lr=1).step()
        return "done"

    assert run(train, problems=1) == ({}, "done")


def test_a_group_can_opt_out(run):
    def train():
        model = network()
        optimizer = torch.optim.SGD([{"params": model.parameters(), "probe": False}], lr=1)
        backward(model)
        optimizer.step()
        return joined(model.parameters()).tolist()

    assert run(train, nudge=1) == run(train, probe=False)


def test_the_nudge_moves_each_weight_one_ulp_before_the_first_pass(run):
    def weights():
        weight = torch.nn.Parameter(torch.tensor([0.0, float("inf"), *[1.5] * 64]))
        torch.optim.SGD([weight], lr=1)
        return weight.tolist()

    moved = run(weights, nudge=1)[1]
    assert moved[:2] == [0, math.inf]
    assert set(moved[2:]) == {1.5 - 2**-23, 1.5 + 2**-23}
    assert moved == run(weights, nudge=1)[1] != run(weights, nudge=2)[1]


def test_the_nudge_is_the_size_of_rounding_and_draws_no_random_number(run):
    (base, (_, _, state)), (nudged, (_, _, nudged_state)) = run(plain), run(plain, nudge=1)
    assert nudged_state == state
    assert nudged["grad_norm_before_clip"] != base["grad_norm_before_clip"]
    assert nudged["grad_norm_before_clip"] == pytest.approx(base["grad_norm_before_clip"], rel=1e-5)


def test_the_nudge_reaches_a_bfloat16_model_behind_float32_master_weights(run):
    def train():
        model = network().bfloat16()
        masters = [parameter.detach().float() for parameter in model.parameters()]
        optimizer = torch.optim.SGD(masters, lr=0.01)
        loss = backward(model)
        for master, parameter in zip(masters, model.parameters(), strict=True):
            master.grad = parameter.grad.float()
        optimizer.step()
        return loss.item()

    base, nudged = run(train)[0]["grad_norm"][0], run(train, nudge=1)[0]["grad_norm"][0]
    assert 1e-5 < abs(nudged / base - 1) < 1e-1


def test_a_compiled_step_trains_as_it_would_without_the_probe(run):
    def train():
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        @torch.compile(backend="eager")
        def update():
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()

        for _ in range(2):
            backward(model)
            update()
        return joined(model.parameters()).tolist()

    metrics, weights = run(train)
    assert weights == run(train, probe=False)[1]
    assert metrics["grad_norm"] == pytest.approx([0.5, 0.5])
