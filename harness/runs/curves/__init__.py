"""What a picture of a run shows, for the terminal and the report alike."""
