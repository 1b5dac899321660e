"""Making a baseline, and asking it about checks."""
