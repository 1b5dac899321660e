"""The GPUs of this machine."""

from harness.launchers.node.hardware import visible_gpus

__all__ = ["visible_gpus"]
