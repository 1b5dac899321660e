# No suite file collects it, as it downloads 500 MB and takes minutes: `converge run smolvlm-short`.
name: smolvlm-short
description: Three steps of a pretrained vision model on generated scenes, on the CPU.
stack: builtin
suites: [pretrained]
resources: {nodes: 1, gpus: 0}
max_steps: 3
timeout: 30m
params:
  lr: 1.0e-6
  model:
    name: HuggingFaceTB/SmolVLM-256M-Instruct
    processor: {do_image_splitting: false}
  data: {image_size: 512}
  parts: {task: clevr}
  rollout: {prompts: 2, group_size: 8, max_tokens: 12}
  train: {accumulation_steps: 2}
  sglang: {args: [--skip-server-warmup]}  # for `make sglang-pictures`; it takes minutes on a CPU
checks:
  - max(data["train/logprob_gap"]) < 1e-3
  - max(data["train/group_advantage_max"]) < 1e-6
  - max(data["rollout/unscored_share"]) == 0
