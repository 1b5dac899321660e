"""A stack knows one trainer: its command line, its logs and its step axes."""
