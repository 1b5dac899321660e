"""A run is one recipe at one seed: its plan before it starts, and its record afterwards."""
