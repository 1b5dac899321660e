# Plans a suite, runs it, stores the results, and publishes the page, a summary and JUnit XML.
name: Convergence nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

env:
  SUITE: smoke
  # The SQLite store lives on this branch, unless the secret CONVERGE_STORE is a PostgreSQL URL.
  CONVERGE_STORE_BRANCH: converge-store
  RETENTION_DAYS: 14 # for logs and pages. Verdicts and metrics stay in the store.

permissions: {}

concurrency:
  group: converge-nightly

jobs:
  plan:
    # Nights become baselines, so only the default branch has them.
    if: github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      plan: ${{ steps.upload.outputs.artifact-id }}
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: recursive
      - uses: ./.github/actions/converge-setup
      - id: plan
        run: |
          converge nightly plan --suite "$SUITE" --out "$RUNNER_TEMP/plan"
          echo "matrix=$(cat "$RUNNER_TEMP/plan/matrix.json")" >>"$GITHUB_OUTPUT"
        env:
          CONVERGE_STORE: ${{ secrets.CONVERGE_STORE }}
      - id: upload
        uses: actions/upload-artifact@v7
        with:
          name: plan-${{ github.run_attempt }}
          retention-days: ${{ env.RETENTION_DAYS }}
          path: ${{ runner.temp }}/plan

  test:
    name: ${{ matrix.name }}
    needs: plan
    if: needs.plan.outputs.matrix != '' && needs.plan.outputs.matrix != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ matrix.minutes }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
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
          artifact-ids: ${{ needs.plan.outputs.plan }}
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

  collect:
    needs: [plan, test]
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    permissions:
      actions: read # to tell a cancelled job from one that timed out
      contents: write # to push the store's branch
      issues: write # to tell owners, if converge.yaml asks for issues
    outputs:
      page: ${{ steps.pages.outcome == 'success' && format('pages-{0}', github.run_attempt) || '' }}
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: recursive
      - uses: ./.github/actions/converge-setup
      - uses: actions/download-artifact@v8
        with:
          artifact-ids: ${{ needs.plan.outputs.plan }}
          path: ${{ runner.temp }}/plan
      - uses: actions/download-artifact@v8
        continue-on-error: true # What is missing is recorded as never reported.
        with:
          pattern: results-*
          merge-multiple: true
          path: ${{ runner.temp }}/results
      - name: Judge and store the night
        run: |
          status=0
          converge nightly collect "$RUNNER_TEMP/plan" "$RUNNER_TEMP/results" --wandb "$DESTINATION" \
            --junit "$RUNNER_TEMP/junit.xml" --summary "$RUNNER_TEMP/summary.md" || status=$?
          cat "$RUNNER_TEMP/summary.md" >>"$GITHUB_STEP_SUMMARY"
          exit "$status"
        env:
          DESTINATION: ${{ vars.CONVERGE_WANDB }}
          WANDB_API_KEY: ${{ secrets.WANDB_API_KEY }}
          GITHUB_TOKEN: ${{ github.token }}
          CONVERGE_STORE: ${{ secrets.CONVERGE_STORE }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: junit-${{ github.run_attempt }}
          retention-days: ${{ env.RETENTION_DAYS }}
          path: ${{ runner.temp }}/junit.xml
      - name: Tell the owners
        if: ${{ !cancelled() }}
        # It fails if someone could not be told, and tries again on the next night.
        run: converge notify --base "$GITHUB_REF_NAME"
        env:
          # A workflow's own token cannot notify a team.
          GITHUB_TOKEN: ${{ secrets.CONVERGE_ISSUES_TOKEN || github.token }}
          CONVERGE_WEBHOOK: ${{ secrets.CONVERGE_WEBHOOK }}
          CONVERGE_WEBHOOKS: ${{ secrets.CONVERGE_WEBHOOKS }} # NAME=URL for each `webhook_env`
          CONVERGE_STORE: ${{ secrets.CONVERGE_STORE }}
      - name: Build the morning page
        id: page
        if: ${{ !cancelled() }}
        run: converge nightly with-store -- report --out "$RUNNER_TEMP/page"
        env:
          CONVERGE_STORE: ${{ secrets.CONVERGE_STORE }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.page.outcome == 'success' }}
        with:
          name: page-${{ github.run_attempt }}
          retention-days: ${{ env.RETENTION_DAYS }}
          path: ${{ runner.temp }}/page
      - name: Say where the page is
        if: ${{ !cancelled() && steps.page.outcome == 'success' && vars.CONVERGE_PAGES != 'true' }}
        run: |
          printf '\n%s %s %s\n' "The morning page is in this run's artifacts." \
            "To publish it, choose GitHub Actions as the source under Settings > Pages," \
            "and set the repository variable CONVERGE_PAGES to true." >>"$GITHUB_STEP_SUMMARY"
      # This replaces the repository's Pages site, which may be public, so it has to be asked for.
      - id: pages
        uses: actions/upload-pages-artifact@v4
        if: ${{ !cancelled() && steps.page.outcome == 'success' && vars.CONVERGE_PAGES == 'true' }}
        with:
          name: pages-${{ github.run_attempt }}
          path: ${{ runner.temp }}/page

  publish:
    needs: collect
    if: ${{ !cancelled() && needs.collect.outputs.page }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
        with:
          artifact_name: ${{ needs.collect.outputs.page }}
      - if: failure()
        run: echo "::error::Enable Pages first. Under Settings > Pages, choose GitHub Actions as the source."
