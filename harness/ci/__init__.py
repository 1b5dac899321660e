"""The nightly's plan and collection, the bot, and the files that `converge init` writes."""
