"""The judge on what the probe really samples, of a tiny language model that is edited in many ways.

`train` runs in another process, with the names that forking_server.py gives it.
"""

import itertools

import pytest

from check_metrics import History
from check_metrics.schedule import Schedule
from harness.judge.asking import Needs, Question
from harness.judge.comparison import judge
from harness.runs.comparison import Comparison
from harness.runs.trace import CodeSeen, Trace

torch = None
STEPS = 6


def train(edits, store):
    import os

    nn, on = torch.nn, set(edits.split(", ")).__contains__
    rank, ranks = 0, 2 if on("DDP") or on("FSDP2") else 1
    if ranks == 2:
        rank = int(os.fork() == 0)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)

        def forward(self, x):
            q, k, v = self.qkv(x).chunk(3, -1)
            scale = 0.2 if on("attention scale") else 0.25
            if on("unfused attention"):
                return self.out((q @ k.mT * scale).float().softmax(-1) @ v)
            return self.out(nn.functional.scaled_dot_product_attention(q, k, v, scale=scale))

    torch.manual_seed(0)
    parts = [nn.Embedding(24, 16), nn.LayerNorm(16, 1e-6 if on("epsilon") else 1e-5), Attention()]
    model = nn.Sequential(*parts, nn.Linear(16, 24))
    if on("renamed"):
        model = nn.Sequential(model)
    if on("bfloat16 weights"):
        model.bfloat16()
    if on("FSDP2"):
        mesh = torch.distributed.init_device_mesh("cpu", (2,))
        torch.distributed.fsdp.fully_shard(model, mesh=mesh)
    wrapped = nn.parallel.DistributedDataParallel(model) if on("DDP") else model
    trained = list(model.parameters())[on("left out") :]

    class Adam(torch.optim.Optimizer):
        """Like Transformer Engine's, it keeps master weights in its state."""

        def step(self):
            for p in self.param_groups[0]["params"]:
                state, beta2 = self.state[p], 0.999 if on("hidden beta2") else 0.95
                state = state or state.update(master_param=p.data.float(), m=0, v=0, t=0) or state
                state["t"], g = state["t"] + 1, p.grad.float()
                state["m"] = 0.9 * state["m"] + 0.1 * g
                state["v"] = beta2 * state["v"] + (1 - beta2) * g * g
                size = (state["v"] / (1 - beta2 ** state["t"])).sqrt() + 1e-8
                state["master_param"] -= 1e-5 * state["m"] / (1 - 0.9 ** state["t"]) / size
                p.data.copy_(state["master_param"])

    if on("bfloat16 weights"):
        optimizer = Adam(trained, {"lr": 1e-5, "betas": (0.9, 0.95), "eps": 1e-8})
    else:
        betas = 0.9, 0.999 if on("beta2") else 0.95
        optimizer = torch.optim.AdamW(trained, 1e-3, betas, fused=on("fused") or None)
    unseeded, logged = torch.Generator(), {"loss": [], "reward": []}
    unseeded.seed()

    def shaken(gradient):
        """As a GPU's backward pass does, it moves a few elements by one in the last place."""
        chosen = torch.rand(gradient.shape, generator=unseeded) < 0.01
        return gradient * (1 + chosen * torch.finfo(gradient.dtype).eps).to(gradient.dtype)

    for step in range(6):
        tokens = torch.randint(24, (16, 8), generator=unseeded if on("unseeded data") else None)
        targets = tokens.roll(1, 1)
        if on("samples"):
            with torch.no_grad(), torch.autocast("cpu"):
                logits = model(tokens).float() * (18 if on("temperature") else 20)
            tokens = torch.multinomial(logits.softmax(-1).flatten(0, 1), 1).view(16, 8)
        pieces = 4 if on("accumulated") else 1
        for x, y in zip(
            *(t.chunk(ranks)[rank].chunk(pieces) for t in (tokens, targets)), strict=True
        ):
            with torch.autocast("cpu", enabled=not on("float32")):
                logits = wrapped(x)
            logits.register_hook(shaken)
            loss = nn.functional.cross_entropy(logits.float().flatten(0, 1), y.flatten())
            if on("tips") and step % 2:  # Rounding decides some of it, as with a clipped ratio.
                kept = (logits.detach().float()[..., :1] * 100).round() % 2
                scale = 1 + 0.3 * kept + 0.05 * on("odd scale")
                logits.register_hook(lambda g, scale=scale: (g * scale).to(g.dtype))
            if on("own cast"):
                logits.register_hook(lambda g: g.bfloat16().to(g.dtype))
            (loss / pieces * (1.05 if on("late scale") and step > 2 else 1)).backward()
        if on("one rank") and rank == 1:
            gradient = model[3].weight.grad
            getattr(gradient, "_local_tensor", gradient).neg_()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        model.zero_grad()
        logged["loss"].append(loss.item())
        logged["reward"].append(tokens.float().mean().item())
    if rank:
        os._exit(0)
    if ranks == 2:
        os.wait()
    return logged


@pytest.fixture
def compare(in_child, tmp_path):
    launches = itertools.count()  # A store that is used again holds the ports of dead ranks.

    def compare(base, edits, ignore=()):
        traces, question = {}, Question(Comparison(recipe="tiny"), ignore=ignore)
        while isinstance(answer := judge(question, traces), Needs):
            for run in answer.runs:
                follows = run.follows or (run.side == "base" and (run.repeat or run.nudge))
                leader = next(iter(traces.values())).tensors.draws if follows else {}
                tensors, logged = in_child(
                    train,
                    base if run.side == "base" else f"{base}, {edits}",
                    str(tmp_path / f"store{next(launches)}"),
                    nudge=run.nudge,
                    float32=run.in_float32,
                    draws={rank: [step.drawn for step in steps] for rank, steps in leader.items()},
                )
                history = History({name: dict(enumerate(v, 1)) for name, v in logged.items()})
                traces[run] = Trace(
                    "", history, Schedule(STEPS), STEPS, None, tensors, CodeSeen(), saved={}
                )
        answer.runs = len(traces)
        return answer

    return compare


@pytest.mark.parametrize(
    ("base", "edits", "runs"),
    [
        ("", "unfused attention, fused, renamed", 3),
        ("float32", "unfused attention, fused", 2),
        ("bfloat16 weights", "unfused attention", 3),
    ],
)
def test_other_kernels_are_rounding_and_need_no_full_run(compare, base, edits, runs):
    result = compare(base, edits)
    assert (result.status, result.finding, result.runs) == ("pass", "rounding", runs)
    assert (result.parameters, result.last_step, result.where) == (9, STEPS, None)


@pytest.mark.parametrize(
    ("base", "edit", "step", "stage", "module", "words"),
    [
        ("", "attention scale", 1, "loss", "2", "gradient of `2.qkv.weight`"),
        ("", "epsilon", 1, "loss", "1", "`1` has eps=1e-06, and had eps=1e-05."),
        ("", "left out", 1, "update", None, "`0.weight` is no longer in any optimizer."),
        ("", "beta2", 1, "update", None, "beta2 is 0.999 for every parameter, and was 0.95."),
        ("", "late scale", 4, "gradient", None, "is 1.05"),
        ("bfloat16 weights", "hidden beta2", 2, "update", None, "its gradients do not explain"),
        ("samples", "temperature", 1, "rollout", None, "other probabilities"),
        ("unseeded data", "beta2", 1, "update", None, "beta2 is 0.999"),
    ],
)
def test_a_bug_in_bfloat16_is_named_though_no_run_repeats(
    compare, base, edit, step, stage, module, words
):
    result = compare(base, edit)
    assert (result.status, result.first_step, result.stage) == ("fail", step, stage)
    assert result.where.module == module and words in " ".join(result.causes)
    assert result.runs <= 6 and result.weights_moved


def test_a_bug_in_steps_that_tip_over_is_found_without_autocast(compare):
    result = compare("tips", "odd scale")
    assert (result.status, result.first_step) == ("fail", 2)
    assert "is 1.04" in result.causes[0] and "without autocast" in " ".join(result.notes)


@pytest.mark.parametrize("edit", ["unfused attention", "own cast"])
def test_harmless_edits_pass_where_steps_tip_over(compare, edit):
    result = compare("tips", edit)
    assert (result.status, result.finding) == ("pass", "rounding")


def test_runs_that_really_part_are_unrepeatable(compare):
    assert compare("unseeded data", "fused").finding == "unrepeatable"


def test_a_flipped_token_does_not_end_the_judging(compare):
    harmless = compare("samples", "unfused attention")
    assert (harmless.status, harmless.last_step) == ("pass", STEPS)
    assert "ran again with the base's tokens" in " ".join(harmless.notes)
    assert compare("samples", "unfused attention, late scale").first_step == 4


def test_accumulation_moves_only_the_logged_loss(compare):
    result = compare("", "accumulated")
    assert (result.finding, result.weights_moved, result.metrics) == ("changed", False, ["loss"])
    assert compare("", "accumulated", ignore=["loss"]).status == "pass"


@pytest.mark.parametrize("sharding", ["DDP", "FSDP2"])
def test_two_gloo_ranks_are_compared_with_one_by_global_position(compare, sharding):
    logged = ["loss", "reward"]  # Each is one rank's.
    result = compare("float32", sharding, logged)
    assert (result.status, result.parameters, result.runs) == ("pass", 9, 2)
    result = compare("float32", f"{sharding}, one rank", logged)
    assert (result.status, result.where.parameters, result.where.ranks) == (
        "fail",
        ["3.weight"],
        [1],
    )
    if sharding == "DDP":
        assert result.causes == [
            "The gradient of `3.weight` has the opposite sign. "
            "The head's ranks disagree with each other, and the base's do not."
        ]
