# Copy to .github/workflows/nash.yml. Adapt the install step and the model.
name: nash

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      update:
        description: Store the new and failing results as baselines, on this branch
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  gate:
    # Code from a fork must not run on your own machine.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ${{ vars.GPU_RUNNER || 'gpu' }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      # An entry cannot be overwritten, so each run saves its own and restores the latest.
      - uses: actions/cache/restore@v5
        id: cache
        with:
          path: .nash-cache
          key: nash-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nash-
      - run: nash fetch suites/ --model=t5-base --cache=.nash-cache
      # table_claims has no public data. To gate it, give your records with --nash-data=DIR.
      - name: Gate
        env:
          NASH_WEBHOOK: ${{ secrets.NASH_WEBHOOK }}
          UPDATE: ${{ inputs.update && '--nash-update' || '' }}
        run: >
          pytest suites/ --ignore=suites/table_claims.yaml
          --nash-model=t5-base --sparsity=0.6 --nash-device=cuda --nash-strict
          --nash-cache=.nash-cache --nash-report=nash-report --junitxml=nash-report/junit.xml ${UPDATE:+"$UPDATE"}
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && steps.cache.outcome == 'success' }}
        with:
          path: .nash-cache
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: nash-report
          path: nash-report
          overwrite: true
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && inputs.update }}
        with:
          name: nash-baselines
          path: baselines
          overwrite: true

  commit-baselines:
    needs: gate
    # What was stored is committed even if another item failed.
    if: ${{ !cancelled() && inputs.update }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v8
        with:
          name: nash-baselines
          path: baselines
      - run: |
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git add baselines
          git diff --cached --quiet || git commit -m "Update the nash baselines"
          git push
