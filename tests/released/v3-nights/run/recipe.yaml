format_version: 1
seed: 125194637
name: mine
stack: command
suites:
- nightly
max_steps: 10
timeout: 120.0
params:
  lr: 0.001
command:
- python
- train.py
- /tmp/project/.converge/runs/mine/20261230-055729-seed125194637-de7d23
- '0.001'
- '10'
metrics: log.jsonl
checks:
- mean(data["reward"], last=3) > 0.9
- not_below_baseline(data["reward"])
