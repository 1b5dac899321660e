extends: _grpo.yaml
name: miles-glm-4.7-flash-fully-async-1n8g
description: GLM-4.7-Flash fully async, with FP8 rollouts, speculative decoding and MTP training.
resources: {nodes: 1, gpus: 8}
max_steps: 3  # a cold start, a warm queue, and a drain across a weight update
timeout: 1h
params:
  entrypoint: train_async.py
  model: glm4.7-flash
  flags:
    # SGLang serves the FP8 copy, and each weight update is quantised to match it.
    hf-checkpoint: /root/models/GLM-4.7-Flash-FP8
    ref-load: /root/GLM-4.7-Flash_torch_dist
    prompt-data: /root/datasets/dapo-math-17k/dapo-math-17k.jsonl
    input-key: prompt
    rm-type: deepscaler
    n-samples-per-prompt: 8
    rollout-max-response-len: 8192
    rollout-temperature: 1.0

    fully-async: true
    pause-generation-mode: in_place
    use-tis: true  # corrects for stale and quantised rollouts

    rollout-num-gpus: 4
    rollout-num-gpus-per-engine: 2  # SGLang's tensor parallelism
    sglang-speculative-algorithm: EAGLE
    sglang-speculative-num-steps: 2
    sglang-speculative-eagle-topk: 1
    sglang-speculative-num-draft-tokens: 3
    enable-mtp-training: true
    mtp-loss-scaling-factor: 0.2

    pipeline-model-parallel-size: 1
    expert-model-parallel-size: 4
    moe-token-dispatcher-type: alltoall
    max-tokens-per-gpu: 8192
    recompute-granularity: full
    recompute-method: uniform
    recompute-num-layers: 1
    optimizer-cpu-offload: true
    overlap-cpu-optimizer-d2h-h2d: true
    use-precision-aware-optimizer: true
