"""Tells the owners of a recipe, once, that it has turned red."""
