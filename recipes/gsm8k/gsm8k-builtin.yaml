# Not yet run on GPUs, so it checks invariants and sets no bar for the reward.
extends: _gsm8k.yaml
name: "gsm8k-qwen2.5-0.5b-instruct-sglang-1n{{ gpus }}g"
description: Qwen2.5-0.5B on GSM8K, with SGLang on half of the GPUs and FSDP2 on the rest.
matrix:
  - {gpus: 4, half: 2}
  - {gpus: 8, half: 4}
suites: [nightly]
resources: {nodes: 1, gpus: "{{ gpus }}"}
max_steps: 100
timeout: 4h
params:
  lr: 1.0e-6
  threads: 4
  model: {name: Qwen/Qwen2.5-0.5B-Instruct}
  parts: {sampler: sglang}
  rollout:
    prompts: 32
    prompts_per_round: 64
    group_size: 8
    max_tokens: 512
    overlong_buffer: 128
    actors: "{{ half }}"
    max_staleness: "{{ half }}"
  loss: {clip_high: 0.28}
  train: {ranks: "{{ half }}", minibatches: 2, accumulation_steps: 8, lr_warmup_steps: 10}
  eval: {every: 25, problems: 1319}
checks:
  - max(data["train/staleness_max"]) <= {{ half }}
  - max(data["train/group_advantage_max"]) < 1e-6
  - min(data["train/grad_norm"]) > 0
  - mean(data["rollout/raw_reward"], last=10) > mean(data["rollout/raw_reward"], first=10)
