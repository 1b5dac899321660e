"""Results in GitHub's Markdown."""
