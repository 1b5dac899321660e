name: "vlm_grpo-qwen2.5-vl-3b-instruct-clevr-1n{{ gpus }}g-{{ backend }}tp{{ tp }}.v1"
description: Qwen2.5-VL-3B learns CLEVR by GRPO on NeMo-RL.
matrix:
  - {gpus: 4, backend: dtensor2, tp: 1, minutes: 120}
  - {gpus: 8, backend: dtensor2, tp: 1, minutes: 120}
  - {gpus: 4, backend: megatron, tp: 1, minutes: 130}
  - {gpus: 8, backend: megatron, tp: 2, minutes: 120}
stack: nemo-rl
suites: [nightly]
resources: {nodes: 1, gpus: "{{ gpus }}"}
max_steps: 200
timeout: "{{ minutes }}m"
params:
  entrypoint: examples/run_vlm_grpo.py
  config: "examples/configs/recipes/vlm/{{ name }}.yaml"
checks:
  - mean(data["train/reward"], last=20) > 0.9
  - mean(data["train/loss"], last=20) < 0.1
