# What the miles recipes share. Paths are those of the miles container; change them with --set.
stack: miles
suites: [nightly]
baseline: {nights: 10}
params:
  flags:
    apply-chat-template: true
    rollout-shuffle: true
    label-key: label
    rollout-batch-size: 8
    global-batch-size: 32
    advantage-estimator: grpo
    use-kl-loss: true  # at no weight: it makes the trainer log the KL
    kl-loss-coef: 0.0
    kl-loss-type: low_var_kl
    entropy-coef: 0.0
    eps-clip: 0.2
    eps-clip-high: 0.28
    optimizer: adam
    lr: 1.0e-6
    lr-decay-style: constant
    weight-decay: 0.1
    adam-beta1: 0.9
    adam-beta2: 0.98
    tensor-model-parallel-size: 1
    context-parallel-size: 1
    expert-tensor-parallel-size: 1
    use-dynamic-batch-size: true
    attention-dropout: 0.0
    hidden-dropout: 0.0
    attention-backend: flash
    attention-softmax-in-fp32: true
    accumulate-allreduce-grads-in-fp32: true
    sglang-mem-fraction-static: 0.7
checks:
  - near_baseline(data["rollout/raw_reward"], steps=[0, 1])
  - not_above_baseline(data["train/train_rollout_logprob_abs_diff"], log=True)
  - near_baseline(data["train/grad_norm"], log=True)
