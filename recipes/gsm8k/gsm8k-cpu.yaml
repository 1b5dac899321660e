extends: _gsm8k.yaml
description: Qwen2 at toy size learns generated word problems, with dynamic sampling.
suites: [smoke]
max_steps: 80
timeout: 10m
# These settings make the first few steps take as many of the trainer's branches as they can.
params:
  lr: 2.5e-4
  model:
    name: toy-qwen2
    warm_start_steps: 220
    warm_start_smoothing: 0.2
    warm_start_unfinished: 0.48  # so that greedy evaluation has something to learn too
  parts: {task: word_problems}
  data: {max_problems: 110}  # the second epoch starts within step 6
  rollout:
    prompts: 16
    prompts_per_round: 20  # so most steps need a second round
    group_size: 4
    max_tokens: 12
    temperature: 0.9  # not 1, so that a learner which ignores it shows in the gap
    reward_key: strict
    drop_truncated: true  # which also makes groups unequal
  loss:
    kl_coef: 0.1  # enough to hold the policy back, so that a broken term shows
    clip_low: 0.05  # a toy's ratios never reach the usual 0.2
    clip_high: 0.08
  train: {minibatches: 2, lr_warmup_steps: 5}
  eval: {every: 4}
hardware: cpu
false_alarm: 0.001
controls:
  two_ranks:
    set: {max_steps: 2, params.train.ranks: 2, params.train.accumulation_steps: 2}
  resumed:  # within the warm-up, so that the schedule has to be restored too
    set: {max_steps: 8, params.checkpoint.every: 2}
    stop: {max_steps: 2}
checks:
  - mean(data["rollout/raw_reward"], last=10) - mean(data["rollout/raw_reward"], first=5) > 0.2
  - max(data["train/logprob_gap"]) < 1e-4
  - max(data["train/group_advantage_max"]) < 1e-6
  - matches_baseline(data)
  # The gap is itself rounding, and has its bound above.
  - matches_control(data, "two_ranks", rtol=1e-3, ignore=["time/*", "*gap*"])
  - matches_control(data, "resumed", ignore="time/*")
