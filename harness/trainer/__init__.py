"""The reference GRPO trainer: `python -m harness.trainer CONFIG.json`. Start reading at `loop`."""
