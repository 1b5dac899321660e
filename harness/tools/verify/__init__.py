"""`converge verify`: every control under every feature, on one commit."""
