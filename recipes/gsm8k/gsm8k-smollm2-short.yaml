# Without the hub's data sets: --set params.data.path=FOLDER, holding train*.jsonl and test*.jsonl.
extends: _gsm8k.yaml
description: Three steps of a pretrained model on real GSM8K, on the CPU.
suites: [pretrained]
max_steps: 3
timeout: 30m
params:
  lr: 1.0e-6
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  # This model solves few problems, so dynamic sampling would leave little to train on.
  parts: {filter: keep_all}
  rollout: {prompts: 4, group_size: 4, max_tokens: 128, temperature: 0.7, overlong_buffer: 32}
  train: {accumulation_steps: 4}
checks:
  - max(data["train/logprob_gap"]) < 1e-3
  - max(data["train/group_advantage_max"]) < 1e-6
  - max(data["train/grad_norm"]) > 0
  - max(data["rollout/unscored_share"]) == 0
