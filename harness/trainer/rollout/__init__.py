"""The rollout side: sampling, scoring and filtering, and the metrics of all three."""
