name: Set up converge
description: Installs the harness, and for test jobs the trainer too.
inputs:
  training:
    description: Whether to install training.txt as well as harness.txt.
    default: "false"
runs:
  using: composite
  steps:
    # No cache, so that nothing a test job writes can reach a trusted job.
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - shell: bash
      env:
        TRAINING: ${{ inputs.training }}
      run: |
        lists=(-r "$GITHUB_ACTION_PATH/harness.txt")
        if [[ $TRAINING == true ]]; then
          lists+=(-r "$GITHUB_ACTION_PATH/training.txt")
        fi
        # A new environment, since a self-hosted runner's Python outlives the job.
        python -m venv --clear "$RUNNER_TEMP/venv"
        "$RUNNER_TEMP/venv/bin/python" -m pip install "${lists[@]}"
        if [[ ! -x $RUNNER_TEMP/venv/bin/converge ]]; then
          echo "::error::Say in .github/actions/converge-setup/harness.txt where the harness comes from."
          exit 1
        fi
        echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
