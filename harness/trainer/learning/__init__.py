"""The learning side: advantages, the loss, and the optimizer step on one rank or several."""
