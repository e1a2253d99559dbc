# Copy to .github/workflows/ in your model's repository, and set the repository variable
# TPUCHECK_REPOSITORY to the owner/name under which you keep tpucheck.
name: Check on TorchTPU

on: pull_request

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/checkout@v5
        with:
          repository: ${{ vars.TPUCHECK_REPOSITORY }}
          path: tpucheck
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/tpucheck
          key: tpucheck-${{ hashFiles('tpucheck/runners/requirements*.txt') }}
      - run: node tpucheck/bin/tpucheck.js check model.py
      - if: ${{ !cancelled() && hashFiles('tpucheck-report/coverage/summary.md') != '' }}
        run: cat tpucheck-report/coverage/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: tpucheck-report
          path: tpucheck-report
