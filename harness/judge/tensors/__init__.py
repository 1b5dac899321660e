"""Whether two runs' tensors agree. docs/how/tensors.md explains the rule."""
