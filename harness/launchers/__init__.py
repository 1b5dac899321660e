"""A launcher knows one place to run jobs."""
