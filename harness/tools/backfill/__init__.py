"""Brings past runs into the store, from experiment trackers and from folders of logs."""
