# Not yet run on GPUs, so it checks invariants and sets no bar for the reward.
# Without the hub's data sets: --set params.data.path=FOLDER, holding a copy of each under its name.
name: "clevr-qwen2.5-vl-3b-instruct-sglang-1n{{ gpus }}g"
description: Qwen2.5-VL-3B on CLEVR-CoGenT, with SGLang on half of the GPUs and FSDP2 on the rest.
matrix:
  - {gpus: 4, half: 2}
  - {gpus: 8, half: 4}
stack: builtin
suites: [nightly]
resources: {nodes: 1, gpus: "{{ gpus }}"}
max_steps: 200
timeout: 6h
params:
  lr: 1.0e-6
  threads: 4
  model: {name: Qwen/Qwen2.5-VL-3B-Instruct}
  parts: {task: clevr_cogent, reward: tagged_answer, sampler: sglang}
  rollout:
    prompts: 32
    group_size: 8
    max_tokens: 512
    reward_key: strict
    actors: "{{ half }}"
    max_staleness: "{{ half }}"
  train: {ranks: "{{ half }}", accumulation_steps: 16, lr_warmup_steps: 10}
  eval: {every: 50, problems: 256}
checks:
  - max(data["train/staleness_max"]) <= {{ half }}
  - max(data["train/group_advantage_max"]) < 1e-6
  - max(data["train/grad_norm"]) > 0
  - mean(data["train/reward"], last=20) >= mean(data["train/reward"], first=20)
