"""Running parts of the trainer as Ray actors."""
