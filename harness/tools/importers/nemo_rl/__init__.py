"""NeMo-RL's suite scripts, which are read and never run."""
