"""Transformers models: loading them, and getting text and pictures through them."""
