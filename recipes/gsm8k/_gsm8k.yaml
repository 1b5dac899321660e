# Word problems with a verified final number. Every size of the task starts from this.
stack: builtin
resources: {nodes: 1, gpus: 0}
params:
  parts: {task: gsm8k, reward: final_number, filter: mixed}
  rollout: {reward_key: correct, max_rounds: 8}
