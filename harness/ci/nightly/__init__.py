"""CI in three steps: plan jobs, run each on a runner that keeps nothing, collect the results."""
