"""Runs jobs on Slurm, which must see the checkout and the runs at the same paths."""
