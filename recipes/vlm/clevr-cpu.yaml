description: Qwen2.5-VL at toy size learns colours, shapes and counting from generated scenes.
stack: builtin
suites: [smoke]
resources: {nodes: 1, gpus: 0}
max_steps: 200
timeout: 10m
# Plain on-policy GRPO, so no ratio is ever clipped. The gradient is, in about half of the steps.
params:
  lr: 3.0e-4
  model:
    name: toy-qwen2.5-vl
    warm_start_steps: 150
    warm_start_smoothing: 0.2
    warm_start_unfinished: 0.46  # so that greedy evaluation has something to learn too
  parts: {task: clevr}
  rollout: {prompts: 8, group_size: 16, max_tokens: 4}
  eval: {every: 10, problems: 64}
hardware: cpu
false_alarm: 0.001
controls:
  accumulated:
    set: {max_steps: 3, params.train.accumulation_steps: 4}
checks:
  - mean(data["train/reward"], last=20) > 0.9
  - mean(data["train/loss"], last=20) < 0.1
  - max(data["train/logprob_gap"]) < 1e-4
  - matches_baseline(data)
  # The gap is itself rounding, and has its bound above.
  - matches_control(data, "accumulated", rtol=1e-3, ignore=["time/*", "*gap*"])
