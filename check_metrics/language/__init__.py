"""The check language: text is parsed into nodes, and nodes are evaluated on a history."""
