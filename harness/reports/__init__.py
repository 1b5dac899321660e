"""What people read of stored runs: the triage, the morning page, and W&B."""
