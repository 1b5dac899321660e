"""What there is to learn: problems, and the verifiers that score an answer."""
