format_version: 1
seed: 1
name: mine
stack: command
max_steps: 10
timeout: 120.0
params:
  lr: 0.001
command:
- python
- train.py
- /project/.converge/runs/mine/20261229-172621-seed1-ae02a4
- '0.001'
- '10'
metrics: log.jsonl
checks:
- mean(data["reward"], last=3) > 0.9
- not_below_baseline(data["reward"])
