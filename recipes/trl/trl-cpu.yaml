description: TRL's GRPOTrainer teaches a tiny Qwen2 to repeat two digits, on one CPU core.
stack: trl
suites: [trl]
hardware: cpu
false_alarm: 0.001
max_steps: 200
timeout: 10m
env: {OMP_NUM_THREADS: 1, HF_HUB_OFFLINE: 1}
params:
  entrypoint: "{{ recipe_dir }}/copy_digits.py"
  flags:
    use_cpu: true
    bf16: false
    activation_checkpointing: false
    disable_tqdm: true
    learning_rate: 8.0e-4
    lr_scheduler_type: constant
    per_device_train_batch_size: 128
    num_generations: 8
    max_completion_length: 2
    save_steps: 100
    save_total_limit: 1
checks:
  - mean(data["train/reward"], first=3) < 0.3
  - mean(data["train/reward"], last=20) > 0.7  # a policy that copies only one digit reaches 0.55
  - not_below_baseline(data["train/reward"])
