"""A recipe's baseline: where it is kept, how it is made, and what it says about checks."""
