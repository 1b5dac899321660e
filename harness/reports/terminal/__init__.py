"""Results and progress, for the terminal."""
