"""Runs jobs on an existing Ray cluster, through its Jobs REST API."""
