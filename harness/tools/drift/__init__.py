"""Slow changes over a recipe's stored nights."""
