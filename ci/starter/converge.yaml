# Settings that depend on where recipes run.

# Each recipe goes to the smallest CI runner that fits it.
runners:
  - {label: ubuntu-latest}
  # - {label: my-8-gpu-h200, gpus: 8, hardware: h200}
  # - {label: my-login-node, gpus: 8, nodes: 4, launcher: slurm, folder: /shared/ci, python: python3}

# suites:
#   nightly:
#     gpu_hours: 100  # the most that one night may use
