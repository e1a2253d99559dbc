# Copy to .github/workflows/ in your model's repository, and set the repository variable
# TPUCHECK_REPOSITORY to the owner/name under which you keep tpucheck.
name: Check on TorchTPU

# A pull request can read only the caches of its own branch and of the default one.
on:
  pull_request:
  push:
    branches: [main]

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
        id: python
        with:
          python-version: "3.11"
      # A key's content never changes, so the key names all that set-up depends on.
      - uses: actions/cache/restore@v4
        id: cache
        with:
          path: ~/.cache/tpucheck
          key: tpucheck-${{ steps.python.outputs.python-version }}-${{ hashFiles('tpucheck/runners/*.txt', 'tpucheck/native/**', 'tpucheck/package-lock.json') }}
      - if: ${{ steps.cache.outputs.cache-hit != 'true' }}
        run: node tpucheck/bin/tpucheck.js doctor
      # Before the check, which may fail. From main alone, or each branch would add its own gigabytes.
      - if: ${{ steps.cache.outputs.cache-hit != 'true' && github.event_name == 'push' }}
        uses: actions/cache/save@v4
        with:
          path: ~/.cache/tpucheck
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - run: node tpucheck/bin/tpucheck.js check model.py
      - if: ${{ !cancelled() && hashFiles('tpucheck-report/coverage/summary.md') != '' }}
        run: cat tpucheck-report/coverage/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: tpucheck-report
          path: tpucheck-report
