extends: _grpo.yaml
name: "miles-qwen2.5-0.5b-gsm8k-short-1n{{ gpus }}g"
description: Three rollouts of Qwen2.5-0.5B-Instruct on GSM8K, with dynamic sampling.
matrix:
  - {gpus: 4}
  - {gpus: 8}
resources: {nodes: 1, gpus: "{{ gpus }}"}
max_steps: 3
timeout: 30m
params:
  model: qwen2.5-0.5B
  flags:
    hf-checkpoint: /root/models/Qwen2.5-0.5B-Instruct
    ref-load: /root/models/Qwen2.5-0.5B-Instruct
    megatron-to-hf-mode: bridge
    prompt-data: /root/datasets/gsm8k/train.parquet
    input-key: messages
    rm-type: math
    n-samples-per-prompt: 4
    over-sampling-batch-size: 16
    dynamic-sampling-filter-path: miles.rollout.filter_hub.dynamic_sampling_filters.check_reward_nonzero_std
    rollout-max-response-len: 1024
    rollout-temperature: 0.8
    colocate: true
    rollout-num-gpus-per-engine: 1
    max-tokens-per-gpu: 9216
