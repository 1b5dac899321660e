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
# The trl stack brings GRPOConfig's own features, and all the controls.
features:
  second_reward: {set: {params.flags.second_reward: true, params.flags.reward_weights: [1.0, 0.5]}}
  unscorable: {set: {params.flags.unscorable: true}}
  reward_model: {set: {params.flags.reward_model: true}}
  instruct: {set: {params.flags.instruct: true}}
  tools: {needs: {params.flags.max_completion_length: 16}, set: {params.flags.tools: true}}
  max_tool_calling_iterations:
    needs: {params.flags.max_completion_length: 16, params.flags.tools: true}
    set: {params.flags.max_tool_calling_iterations: 1}
  streamed: {set: {params.flags.streamed: true}}
  environment: {set: {params.flags.environment: true}}
  one_group: {set: {params.flags.num_generations: 32}}  # so that a group spans two ranks
  experts: {set: {params.flags.router_aux_loss_coef: 0.0, params.flags.experts: true}}
  router_aux_loss_coef:
    needs: {params.flags.experts: true, params.flags.router_aux_loss_coef: 0.0}
    set: {params.flags.router_aux_loss_coef: 0.1}
verify:
  set:  # a smaller batch, whose completions are long enough to differ in length
    params.flags.per_device_train_batch_size: 32
    params.flags.max_completion_length: 6
    params.flags.lifelike: true
  preload: [transformers.models.qwen2.modeling_qwen2, transformers.models.qwen2_moe.modeling_qwen2_moe]
  waive:
    - &balance
      feature: router_aux_loss_coef
      control: accumulated
      up_to: 0.2
      reason: The load-balancing loss is that of each micro-batch.
    - {<<: *balance, control: two_ranks}
    - {<<: *balance, control: generated_in_halves}
