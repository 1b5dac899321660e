"""Recipes: from YAML files to validated descriptions of what to train and what must hold."""
