"""The commands that do more than run a recipe: one package each. They return data."""
