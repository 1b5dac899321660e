"""Evidence to verdict, and verdicts to an exit status. Nothing here starts or prints anything."""
