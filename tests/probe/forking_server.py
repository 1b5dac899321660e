"""Runs each function that it is sent in a forked child, so that the tests import torch once."""

import json
import os
import sys
import traceback

import torch
import torch._dynamo
import torch.distributed.fsdp

from harness.probe.converge_probe import start


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))


def backward(model, scale=1.0):
    dtype = next(model.parameters()).dtype
    loss = model(torch.randn(8, 6, dtype=dtype)).square().sum() * scale
    loss.backward()
    return loss


def joined(tensors):
    return torch.cat([tensor.detach().double().flatten() for tensor in tensors])


def answer(request):
    if request["env"]:
        os.environ.update(request["env"])
        start.DRAWS_FILE = request["draws"]
        start.start()
    names = {"torch": torch, "network": network, "backward": backward, "joined": joined}
    exec(request["source"], names)
    return {"result": names[request["name"]](*request["arguments"])}


torch.set_num_threads(1)
for line in sys.stdin:
    if os.fork() == 0:
        try:
            reply = json.dumps(answer(json.loads(line)))
        except BaseException:
            reply = json.dumps({"error": traceback.format_exc()})
        print(reply, flush=True)
        os._exit(0)
    if os.wait()[1]:
        print(json.dumps({"error": "The child died."}), flush=True)
