"""Named so that it shadows nothing on the trainer's PYTHONPATH."""
