description: GLM's mixture of experts at toy size learns word problems by fully async DAPO on Ray.
stack: builtin
suites: [smoke]
resources: {nodes: 1, gpus: 0}
max_steps: 60
timeout: 10m
# These settings make the first few steps take as many of the trainer's branches as they can.
params:
  lr: 2.5e-4
  model:
    name: toy-glm4-moe
    warm_start_steps: 220
    warm_start_smoothing: 0.2
    warm_start_unfinished: 0.48  # so that greedy evaluation has something to learn too
  parts: {task: word_problems, reward: final_number, filter: mixed}
  data: {max_problems: 110}  # the second epoch starts within step 6
  rollout:
    prompts: 16
    prompts_per_round: 20  # so most steps need a second round
    max_rounds: 8
    group_size: 4
    max_tokens: 12
    reward_key: strict
    overlong_buffer: 4
    overlong_factor: 0.25
    actors: 1
    max_staleness: 1
    fixed_lag: true  # so that the machine's load cannot change the result
  # A toy's ratios never reach DAPO's 0.2 and 0.28, nor its importance weights the usual 2.
  loss: {clip_low: 0.05, clip_high: 0.08, max_importance_weight: 1.2, average: token}
  train: {minibatches: 2, lr_warmup_steps: 6}
  eval: {every: 4}
hardware: cpu
false_alarm: 0.001
checks:
  - mean(data["rollout/raw_reward"], last=10) - mean(data["rollout/raw_reward"], first=5) > 0.2
  # The filter drops the groups that are all right, and the raw reward must still count them.
  - mean(data["rollout/raw_reward"], last=10) - mean(data["rollout/raw_reward_filtered"], last=10) > 0.05
  - max(data["train/staleness_max"]) <= 1
  - data["train/logprob_gap"]["1"] < 1e-4  # later samples are stale, which opens a gap by design
  - matches_baseline(data)
