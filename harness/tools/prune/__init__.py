"""Frees the disk and the store of what nothing needs any more."""
