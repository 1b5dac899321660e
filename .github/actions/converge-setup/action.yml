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
        printf 'work=%s\ncheckout=%s\npath=%s\n' "$work" "$checkout" "$PATH" >>"$GITHUB_OUTPUT"
    # No cache, so that nothing a test job writes can reach a trusted job.
    - uses: actions/setup-python@v6
      if: inputs.python == ''
      with:
        python-version: "3.11"
    - shell: bash
      working-directory: ${{ steps.place.outputs.checkout }}
      env:
        TRAINING: ${{ inputs.training }}
        PYTHON: ${{ inputs.python || 'python' }}
        VENV: ${{ steps.place.outputs.work }}/venv
        RUNNERS_PATH: ${{ steps.place.outputs.path }}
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
        if [[ $TRAINING == true ]] && ! grep -qE '^\s*[^#[:space:]]' "$GITHUB_ACTION_PATH/training.txt"; then
          # The trainer was not installed here, so `python` must stay the runner's own.
          mkdir "$VENV/commands"
          ln -s "$VENV/bin/converge" "$VENV/bin/check-metrics" "$VENV/commands"
          echo "$VENV/commands:$RUNNERS_PATH" >>"$GITHUB_PATH"
        else
          echo "$VENV/bin" >>"$GITHUB_PATH"
        fi
