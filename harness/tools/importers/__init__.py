"""Turns another project's tests into recipes."""
