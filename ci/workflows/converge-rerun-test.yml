# Answers `/rerun-test TEST`, `/compare` and `/verify RECIPE` on a pull request.
# `start` and `reply` hold write tokens, and run only the default branch's code.
# `test` runs the pull request's code, and holds no write token and no secret.
name: Rerun a test

on:
  issue_comment:
    types: [created]

env:
  # The SQLite store lives on this branch, unless the secret CONVERGE_STORE is a PostgreSQL URL.
  CONVERGE_STORE_BRANCH: converge-store
  RETENTION_DAYS: 14 # for logs and pages. Verdicts and metrics stay in the store.

permissions: {}

concurrency:
  group: converge-rerun-${{ github.event.comment.id }}

jobs:
  start:
    # This only saves a runner. `converge github start` decides what is a command.
    if: >-
      github.event.issue.pull_request && github.event.comment.user.type == 'User' &&
      (contains(github.event.comment.body, '/rerun-test') ||
      contains(github.event.comment.body, '/compare') ||
      contains(github.event.comment.body, '/verify'))
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      issues: write # to react
      pull-requests: write # to reply
    outputs:
      matrix: ${{ steps.start.outputs.matrix }}
      commit: ${{ steps.start.outputs.commit }}
      plan: ${{ steps.upload.outputs.artifact-id }}
    steps:
      - uses: actions/checkout@v6
      - uses: ./.github/actions/converge-setup
      - id: start
        run: |
          converge github start --out "$RUNNER_TEMP/plan"
          if [[ -f $RUNNER_TEMP/plan/plan.json ]]; then
            echo "matrix=$(cat "$RUNNER_TEMP/plan/matrix.json")" >>"$GITHUB_OUTPUT"
            echo "commit=$(jq -r .commit "$RUNNER_TEMP/plan/plan.json")" >>"$GITHUB_OUTPUT"
          fi
        env:
          GITHUB_TOKEN: ${{ github.token }}
          CONVERGE_STORE: ${{ secrets.CONVERGE_STORE }}
      - id: upload
        uses: actions/upload-artifact@v7
        if: steps.start.outputs.matrix != ''
        with:
          name: plan-${{ github.run_attempt }}
          retention-days: ${{ env.RETENTION_DAYS }}
          path: ${{ runner.temp }}/plan

  test:
    name: ${{ matrix.name }}
    needs: start
    if: needs.start.outputs.matrix != '' && needs.start.outputs.matrix != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.start.outputs.matrix) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ matrix.minutes }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ needs.start.outputs.commit }}
          persist-credentials: false
          fetch-depth: ${{ matrix.depth }}
          submodules: recursive
      - id: setup
        uses: ./.github/actions/converge-setup
        with:
          training: true
          python: ${{ matrix.python }}
          folder: ${{ matrix.folder }}
      - uses: actions/download-artifact@v8
        with:
          artifact-ids: ${{ needs.start.outputs.plan }}
          path: ${{ runner.temp }}/plan
      # With exec, a cancellation's signal reaches converge, which then records the run.
      - run: >-
          exec converge nightly run "$RUNNER_TEMP/plan" --job "$JOB"
          --out "$WORK/results" --upload "$WORK/upload"
        working-directory: ${{ steps.setup.outputs.checkout }}
        env:
          JOB: ${{ matrix.job }}
          WORK: ${{ steps.setup.outputs.work }}
      - uses: actions/upload-artifact@v7
        if: always() && steps.setup.outputs.work != ''
        with:
          name: results-${{ matrix.job }}-${{ github.run_attempt }}
          retention-days: ${{ env.RETENTION_DAYS }}
          # It holds records and masked logs. Whatever else the trainer wrote stays behind.
          path: ${{ steps.setup.outputs.work }}/upload
      - name: Clear the shared folder
        if: always() && matrix.folder != '' && steps.setup.outputs.work != ''
        run: rm -rf -- "$WORK"
        env:
          WORK: ${{ steps.setup.outputs.work }}

  reply:
    needs: [start, test]
    if: always() && needs.start.outputs.matrix != ''
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read # to tell a cancelled job from one that timed out
      contents: write # to push the store's branch
      issues: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
      - uses: ./.github/actions/converge-setup
      # By id: a test job could replace an artifact under its name, but not under its id.
      - uses: actions/download-artifact@v8
        if: needs.start.outputs.plan != ''
        continue-on-error: true # The reply says what is missing.
        with:
          artifact-ids: ${{ needs.start.outputs.plan }}
          path: ${{ runner.temp }}/plan
      # Outside the checkout, where nothing in them can be run.
      - uses: actions/download-artifact@v8
        continue-on-error: true
        with:
          pattern: results-*
          merge-multiple: true
          path: ${{ runner.temp }}/results
      - run: converge github reply "$RUNNER_TEMP/plan" "$RUNNER_TEMP/results" --wandb "$DESTINATION"
        env:
          DESTINATION: ${{ vars.CONVERGE_WANDB }}
          WANDB_API_KEY: ${{ secrets.WANDB_API_KEY }}
          GITHUB_TOKEN: ${{ github.token }}
          CONVERGE_STORE: ${{ secrets.CONVERGE_STORE }}
