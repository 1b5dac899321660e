name: verl-grpo-qwen2.5-0.5b-gsm8k-1n4g
description: Qwen2.5-0.5B-Instruct learns GSM8K by GRPO, on FSDP and vLLM.
stack: verl
suites: [nightly]
resources: {nodes: 1, gpus: 4}
max_steps: 60
timeout: 2h
baseline: {nights: 10}
params:
  overrides:
    algorithm: {adv_estimator: grpo, use_kl_in_reward: false}
    data:
      # Where examples/data_preprocess/gsm8k.py puts them.
      train_files: ${oc.env:HOME}/data/gsm8k/train.parquet
      val_files: ${oc.env:HOME}/data/gsm8k/test.parquet
      train_batch_size: 256
      max_prompt_length: 512
      max_response_length: 512
    actor_rollout_ref:
      model: {path: Qwen/Qwen2.5-0.5B-Instruct}
      actor:
        optim: {lr: 1.0e-6}
        ppo_mini_batch_size: 64
        ppo_micro_batch_size_per_gpu: 8
        use_kl_loss: true
        kl_loss_coef: 0.001
        kl_loss_type: low_var_kl
      rollout:
        name: vllm
        n: 5
        tensor_model_parallel_size: 1
        gpu_memory_utilization: 0.5
        log_prob_micro_batch_size_per_gpu: 8
        calculate_log_probs: true
      ref: {log_prob_micro_batch_size_per_gpu: 8}
    trainer: {test_freq: 20}
checks:
  - not_below_baseline(data["critic/score/mean"], last=20)
  - not_above_baseline(data["training/rollout_probs_diff_mean"], log=True)
  - near_baseline(data["actor/grad_norm"], log=True)
