# Point `command` and `metrics` at your own trainer, and check what it logs.
description: A policy learns which of ten answers is rewarded, in about a second.
stack: command
# suites: [nightly]  # A recipe runs every night once it is in this suite.
max_steps: 100
timeout: 5m
params: {lr: 1.0}
command:
  - "{{ python }}"
  - "{{ recipe_dir }}/first_trainer.py"
  - "--out={{ run_dir }}/metrics.jsonl"
  - "--seed={{ seed }}"
  - "--steps={{ max_steps }}"
  - "--lr={{ params.lr }}"
metrics: metrics.jsonl
checks:
  - mean(data["reward"], first=5) < 0.5
  - mean(data["reward"], last=20) > 0.9
