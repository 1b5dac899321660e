name: Set up converge
description: Installs the harness, and for test jobs the trainer too.
inputs:
  training:
    description: Whether to install training.txt as well as harness.txt.
    default: "false"
  python:
    description: A Python that is on the runner already. Without one, actions/setup-python is used.
    default: ""
  folder:
    description: A folder that compute nodes share with the runner, to work in.
    default: ""
outputs:
  work:
    description: The job's own folder, which holds its Python environment.
    value: ${{ steps.place.outputs.work }}
  checkout:
    description: The checkout to run in.
    value: ${{ steps.place.outputs.checkout }}
runs:
  using: composite
  steps:
    # No cache, so that nothing a test job writes can reach a trusted job.
    - uses: actions/setup-python@v6
      if: inputs.python == ''
      with:
        python-version: "3.11"
    - id: place
      shell: bash
      env:
        FOLDER: ${{ inputs.folder }}
      run: |
        work=$RUNNER_TEMP checkout=$GITHUB_WORKSPACE
        if [[ -n $FOLDER ]]; then
          work=$(mktemp -d "$FOLDER/converge-$GITHUB_RUN_ID-XXXXXX") checkout=$work/checkout
          cp -a "$GITHUB_WORKSPACE" "$checkout"
        fi
        printf 'work=%s\ncheckout=%s\n' "$work" "$checkout" >>"$GITHUB_OUTPUT"
    - shell: bash
      working-directory: ${{ steps.place.outputs.checkout }}
      env:
        TRAINING: ${{ inputs.training }}
        PYTHON: ${{ inputs.python || 'python' }}
        VENV: ${{ steps.place.outputs.work }}/venv
      run: |
        lists=(-r "$GITHUB_ACTION_PATH/harness.txt")
        if [[ $TRAINING == true ]]; then
          lists+=(-r "$GITHUB_ACTION_PATH/training.txt")
        fi
        # A new environment, since a self-hosted runner's Python outlives the job.
        "$PYTHON" -m venv --clear "$VENV"
        "$VENV/bin/python" -m pip install "${lists[@]}"
        if [[ ! -x $VENV/bin/converge ]]; then
          echo "::error::Say in .github/actions/converge-setup/harness.txt where the harness comes from."
          exit 1
        fi
        echo "$VENV/bin" >>"$GITHUB_PATH"
