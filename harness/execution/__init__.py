"""Sees planned runs through: launches, watches, retries, reruns and judges them."""
