"""The inner functions run in another process, with the names that forking_server.py gives them."""

import math

import numpy as np
import pytest

from harness.probe.converge_probe.tensors import SAMPLE_SIZE

torch = network = backward = joined = None


@pytest.fixture
def run(in_child):
    """Gives the whole model's figures as lists, and what the function returned."""

    def run(*arguments, **settings):
        tensors, result = in_child(*arguments, **settings)
        history = tensors.history().items()
        return {name.removeprefix("probe/"): list(s.values()) for name, s in history}, result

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
        assert metrics[name] == pytest.approx(values, rel=1e-6)
    assert metrics["lr"] == [0.01] * 3


def test_a_model_can_swap_its_tensors_as_fsdp2_does_when_it_is_offloaded(in_child):
    def train(swaps):
        torch.__future__.set_swap_module_params_on_conversion(swaps)
        model = network()
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            backward(model)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            model.double().float()  # with the clipped gradients still in place
            optimizer.zero_grad()

    swapped, plain = (in_child(train, swaps)[0] for swaps in (True, False))
    assert swapped.history() == plain.history()
    assert len(plain.history()["probe/grad_norm"]) == 3


def test_the_order_of_parameters_and_groups_does_not_matter(run):
    def train(reverse):
        model = network()
        listed = list(model.parameters())
        groups = [{"params": [p]} for p in reversed(listed)] if reverse else listed
        optimizer = torch.optim.Adam(groups)
        backward(model)
        optimizer.step()

    assert run(train, True) == run(train, False)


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


@pytest.mark.parametrize("way", ["one for each", "a step for each group", "master copies"])
def test_parameters_go_by_their_names_however_they_are_stepped(in_child, way):
    def train(way):
        model = torch.nn.Sequential()
        model.module = network()  # as DDP wraps it
        own = list(model.parameters())
        listed = [p.detach().clone() for p in own] if way == "master copies" else own
        groups = [{"params": [p]} for p in listed]
        optimizers = [torch.optim.Adam(groups)]
        if way == "one for each":
            optimizers = [torch.optim.Adam([p]) for p in reversed(listed)]
        for _ in range(2):
            model.zero_grad()
            backward(model)
            for copy, parameter in zip(listed, own, strict=True):
                copy.grad = parameter.grad
            for optimizer in optimizers:
                whole = optimizer.param_groups
                for some in [[g] for g in whole] if way == "a step for each group" else [whole]:
                    optimizer.param_groups = some
                    optimizer.step()
                optimizer.param_groups = whole
            for copy, parameter in zip(listed, own, strict=True):
                parameter.data.copy_(copy)

    plain, other = in_child(train, "plain")[0], in_child(train, way)[0]
    assert sorted(other.parameters) == ["0.bias", "0.weight", "2.bias", "2.weight"]
    assert other.steps == 2
    assert all(other.parameters[n][0].equals(copies[0]) for n, copies in plain.parameters.items())


def test_megatrons_own_clip_is_seen(run):
    def train():
        import sys
        import types

        def clip(parameters, max_norm, total_norm):
            for parameter in parameters:
                parameter.grad.mul_(max_norm / total_norm)

        module = types.SimpleNamespace(clip_grad_by_total_norm_fp32=clip)
        sys.modules["megatron.core.optimizer.optimizer"] = module
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        backward(model)
        module.clip_grad_by_total_norm_fp32(list(model.parameters()), max_norm=1, total_norm=4)
        optimizer.step()

    metrics, _ = run(train)
    assert metrics["grad_norm_before_clip"] == pytest.approx([4 * metrics["grad_norm"][0]])


def test_forked_workers_are_told_apart_whichever_starts_first(in_child):
    def train(order):
        import os

        for scale in order:
            if os.fork() == 0:
                model = network()
                backward(model, scale)
                torch.optim.SGD(model.parameters(), lr=0.1).step()
                os._exit(0)
            os.wait()

    one, other = (in_child(train, order)[0].parameters for order in ([1, 2], [2, 1]))
    assert one["0.bias #2"][0].norms == 2 * one["0.bias"][0].norms
    assert all(other[name][0].equals(copies[0]) for name, copies in one.items())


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


def test_a_large_tensor_is_sampled_but_its_norm_is_whole(in_child):
    def train(touch):
        torch.manual_seed(0)
        weight = torch.nn.Parameter(torch.zeros(512, 256))
        weight.grad = torch.randn(512, 256)
        weight.grad[0, 0] += touch
        torch.optim.SGD([weight], lr=1).step()
        return weight.grad.double().norm().item()

    (plain, norm), (touched, more) = in_child(train, 0), in_child(train, 100)
    (one,), (other,) = plain.first_copies(), touched.first_copies()
    assert one.raw.shape == (1, SAMPLE_SIZE) and np.array_equal(one.raw, other.raw)
    assert [*one.norms, *other.norms] == pytest.approx([norm, more], rel=1e-5)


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


def test_a_parameter_that_a_resume_forgot_still_goes_on_with_the_others(in_child, tmp_path):
    def train(saved, resumes):
        model = network()
        if resumes:
            model[0].load_state_dict(torch.load(saved))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(2):
            backward(model)
            optimizer.step()
        torch.save(model[0].state_dict(), saved)

    in_child(train, str(tmp_path / "saved.pt"), False, folder="both")
    tensors, _ = in_child(train, str(tmp_path / "saved.pt"), True, folder="both")
    assert {copy.steps for copy in tensors.first_copies()} == {4}


def test_sharded_ranks_log_their_own_part_and_add_no_collective(in_child):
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

    in_child(train, 1, folder="both", nudge=1)
    tensors, collectives = in_child(train, 0, folder="both", nudge=1)
    (last,) = tensors.parameters["2.weight"].values()
    assert last.holders.tolist() == [0] * 32 + [1] * 16
    assert last.norms**2 == pytest.approx([48])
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


def test_the_nudge_leaves_weights_and_the_first_rollout_alone(run):
    def first_rollout():
        model = network().bfloat16()
        torch.optim.SGD(model.parameters(), lr=1)
        with torch.no_grad():
            return model(torch.ones(6, dtype=torch.bfloat16)).tolist(), joined(
                model.parameters()
            ).tolist()

    assert run(first_rollout, nudge=1) == run(first_rollout, probe=False)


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

        model.forward = torch.compile(
            lambda x: model[2](model[0](x)), backend="eager", fullgraph=True
        )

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
    assert run(train, nudge=1)[1] == pytest.approx(weights, abs=1e-6)
