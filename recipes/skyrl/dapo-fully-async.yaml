name: skyrl-dapo-qwen3-1.7b-fully-async-1n8g
description: Qwen3-1.7B-Base on DAPO-Math, with four GPUs generating while four train.
stack: skyrl
suites: [nightly]
resources: {nodes: 1, gpus: 8}
max_steps: 200
timeout: 8h
baseline: {nights: 10}
params:
  entrypoint: examples.train.algorithms.dapo.main_dapo_fully_async
  overrides:
    # Where examples/train/algorithms/dapo/prepare_dapo_data.sh puts them.
    data:
      train_data: ["${oc.env:HOME}/data/dapo/dapo-math-17k-cleaned.parquet"]
      val_data: ["${oc.env:HOME}/data/dapo/aime-2024-cleaned.parquet"]
    environment: {env_class: aime}
    trainer:
      strategy: fsdp
      placement: {colocate_all: false}
      fully_async:
        enabled: true
        max_staleness_steps: 8
        num_parallel_generation_workers: 144
        clear_kv_cache_on_weight_sync: false
      algorithm:
        advantage_estimator: grpo
        policy_loss_type: rollout_is
        loss_reduction: token_mean_legacy
        use_kl_loss: false
        eps_clip_low: 0.5
        eps_clip_high: 4.0
        clip_ratio_c: 10.0
        overlong_buffer_len: 4096
        overlong_buffer_penalty_factor: 1.0
        off_policy_correction: {sequence_mask_metric: geometric, geo_mask_low: 0.99, geo_mask_high: 1.01}
      policy:
        model: {path: Qwen/Qwen3-1.7B-Base}
        optimizer_config: {lr: 1.0e-6, num_warmup_steps: 160, weight_decay: 0.1, max_grad_norm: 1.0}
      train_batch_size: 32
      policy_mini_batch_size: 32
      micro_forward_batch_size_per_gpu: 8
      micro_train_batch_size_per_gpu: 4
      max_prompt_length: 2048
      eval_before_train: false
      eval_interval: -1
      ckpt_interval: 40
      max_ckpts_to_keep: 1
    generator:
      batched: false
      use_conversation_multi_turn: false
      apply_overlong_filtering: true
      n_samples_per_prompt: 16
      sampling_params: {temperature: 1.0, top_p: 1.0, max_generate_length: 8192}
      inference_engine: {backend: vllm, num_engines: 4, enforce_eager: true, gpu_memory_utilization: 0.8}
checks:
  - not_below_baseline(data["reward/avg_raw_reward"], last=50)
  - not_above_baseline(data["policy/minibatch_rollout_logprobs_abs_diff_mean"], log=True)
  - near_baseline(data["policy/grad_norm"], log=True)
