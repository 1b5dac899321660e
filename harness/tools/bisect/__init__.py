"""Finds the commit that made a recipe train worse, in spite of noise between seeds."""
