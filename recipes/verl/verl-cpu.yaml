description: verl's own trainer and FSDP engine teach a tiny Llama to repeat two digits, on a CPU.
stack: verl
suites: [stacks]
hardware: cpu
max_steps: 40
timeout: 30m
env:
  VERL_USE_EXTERNAL_MODULES: verl_on_cpu
  VERL_ENGINE_DEVICE: cuda  # the name that the FSDP engine is registered under
  OMP_NUM_THREADS: 1
  HF_HUB_OFFLINE: 1
  # These keep Ray on this machine.
  HOME: "{{ run_dir }}/task"
  RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER: 0
  RAY_USAGE_STATS_ENABLED: 0
  RAY_USAGE_STATS_REPORT_URL: disabled
params:
  entrypoint: "{{ recipe_dir }}/copy_digits.py"
  overrides:
    algorithm: {adv_estimator: grpo}
    data:
      train_files: "{{ run_dir }}/task/prompts.parquet"
      val_files: "{{ run_dir }}/task/prompts.parquet"
      train_batch_size: 8
      max_prompt_length: 4
      max_response_length: 2
      dataloader_num_workers: 0
    actor_rollout_ref:
      model:
        path: "{{ run_dir }}/task"
        use_remove_padding: false
        enable_gradient_checkpointing: false
      actor:
        strategy: fsdp2
        optim: {lr: 2.0e-3}
        ppo_mini_batch_size: 8
        ppo_micro_batch_size_per_gpu: 64
        use_torch_compile: false
        fsdp_config: {use_torch_compile: false}
      ref:
        use_torch_compile: false
        fsdp_config: {use_torch_compile: false}
      rollout:
        name: cpu
        n: 8
        tensor_model_parallel_size: 1
        log_prob_micro_batch_size_per_gpu: 64
        calculate_log_probs: true
        agent: {num_workers: 1}
    +actor_rollout_ref.model.override_config.attn_implementation: sdpa
    +actor_rollout_ref.actor.fsdp_config.mixed_precision.param_dtype: fp32
    +actor_rollout_ref.ref.fsdp_config.mixed_precision.param_dtype: fp32
    reward:
      num_workers: 1
      custom_reward_function: {path: "{{ recipe_dir }}/copy_digits.py"}
    trainer: {n_gpus_per_node: 1, val_before_train: false, save_freq: 20}
    transfer_queue.backend.SimpleStorage.num_data_storage_units: 1
    ++ray_kwargs.ray_init:
      address: local
      num_cpus: 8
      num_gpus: 1
      resources: {TPU: 0}
      include_dashboard: false
checks:
  - mean(data["critic/score/mean"], first=3) < 0.3
  - mean(data["critic/score/mean"], last=10) > 0.5
verify:
  set: {params.overrides.data.max_response_length: 6}  # long enough to differ in length
