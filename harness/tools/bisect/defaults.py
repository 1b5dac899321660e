"""The settings that the command line shows. They are apart so that it starts without numpy."""

DEFAULT_CONFIDENCE = 0.99
DEFAULT_MAX_RUNS = 100
DEFAULT_SETUP_TIMEOUT = "1h"
