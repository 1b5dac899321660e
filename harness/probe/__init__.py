"""The probe: code that is copied into a run folder, and runs under the trainer's own Python.

That Python may be as old as 3.9 and may lack the harness, so these files use only the standard
library, and torch once the trainer has imported it. `harness.runs.probing` is the harness's side.
"""
