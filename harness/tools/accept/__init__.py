"""Accepts an intended change to training: new baselines, and the commit to compare against."""
