"""Mutation testing for suites: plants known faults, and sees which checks catch them."""
