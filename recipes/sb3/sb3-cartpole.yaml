description: Stable-Baselines3's PPO balances CartPole. It needs `python3` to have stable-baselines3.
stack: command
suites: [stacks]
hardware: cpu
max_steps: 20
timeout: 10m
env: {OMP_NUM_THREADS: 1}
params: {lr: 1.0e-3, steps_per_update: 512}
command:
  - python3
  - "{{ recipe_dir }}/cartpole.py"
  - "--seed={{ seed }}"
  - "--updates={{ max_steps }}"
  - "--steps-per-update={{ params.steps_per_update }}"
  - "--lr={{ params.lr }}"
  - "--out={{ run_dir }}"
metrics: progress.csv
step_key: time/iterations
checks:
  - mean(data["rollout/ep_len_mean"], first=2) < 40  # a random policy lasts about 22 steps
  - mean(data["rollout/ep_len_mean"], last=2) > 60
