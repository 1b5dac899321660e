"""A run is one recipe at one seed: planned, launched, read back, judged and recorded."""
