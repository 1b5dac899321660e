import os

# These need an environment for each stack, which `make stacks-test` builds.
collect_ignore_glob = [] if "STACK_VENVS" in os.environ else ["*"]
