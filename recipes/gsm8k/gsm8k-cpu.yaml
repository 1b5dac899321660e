extends: _gsm8k.yaml
description: Qwen2 at toy size learns generated word problems, with dynamic sampling.
suites: [smoke]
max_steps: 80
timeout: 10m
params:
  lr: 2.5e-4
  model: {name: toy-qwen2, warm_start_steps: 350, warm_start_smoothing: 0.3}
  parts: {task: word_problems}
  rollout:
    prompts: 16
    prompts_per_round: 32
    group_size: 4
    max_tokens: 12
    temperature: 0.9  # not 1, so that a learner which ignores it shows in the gap
    reward_key: strict
  loss: {kl_coef: 0.01}
  train: {lr_warmup_steps: 5}
  eval: {every: 40}
hardware: cpu
false_alarm: 0.001
checks:
  - mean(data["rollout/raw_reward"], last=10) - mean(data["rollout/raw_reward"], first=5) > 0.2
  - mean(data["rollout/raw_reward"], last=10) - mean(data["rollout/raw_reward_filtered"], last=10) > 0.05
  - max(data["train/logprob_gap"]) < 1e-4
  - max(data["train/group_advantage_max"]) < 1e-6
  - not_below_baseline(data["rollout/raw_reward"])
