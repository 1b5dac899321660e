# `make sglang-test` runs this inside a network namespace.
extends: gsm8k-cpu.yaml
description: gsm8k-cpu, sampled by a real SGLang server on the CPU.
suites: [sglang]
max_steps: 60
timeout: 30m
params:
  parts: {sampler: sglang}
