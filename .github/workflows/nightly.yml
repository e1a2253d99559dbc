name: Nightly sweep

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Each night builds on the store that the last one saved.
concurrency:
  group: nightly

defaults:
  run:
    shell: bash

jobs:
  shard:
    runs-on: ubuntu-24.04
    timeout-minutes: 355
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4, 5, 6, 7, 8]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The interrupt leaves a partial shard, where the job's own limit would leave nothing.
      - name: Validate this shard
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: >-
          timeout --foreground --signal INT 330m
          node bin/tpucheck.js run --suite popular --shard "$SHARD" --data shard --hub-cache-size 6GB
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: |
            shard/store.sqlite*
            shard/artifacts
          overwrite: true
          retention-days: 7

  merge:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    outputs:
      published: ${{ steps.site.outcome }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: actions/cache/restore@v4
        with:
          path: .tpucheck
          key: store-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: store-
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          path: shards
      - name: Find the last complete night
        id: last
        run: |
          node bin/tpucheck.js runs --json > runs.json
          echo "run=$(jq -r 'map(select(.state == "complete"))[0].id // ""' runs.json)" >> "$GITHUB_OUTPUT"
      # A partial run fails this step, and is still kept and published below.
      - name: Merge the shards
        run: node bin/tpucheck.js merge shards/* --out site
      - name: Write the summary, and prune the store
        id: summary
        if: ${{ !cancelled() && hashFiles('site/coverage/summary.md') != '' }}
        run: |
          cat site/coverage/summary.md >> "$GITHUB_STEP_SUMMARY"
          echo '<meta http-equiv="refresh" content="0; url=coverage/">' > site/index.html
          node bin/tpucheck.js prune --keep-days 14
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.summary.outcome == 'success' }}
        with:
          path: .tpucheck
          key: store-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-pages-artifact@v4
        id: site
        if: ${{ !cancelled() && steps.summary.outcome == 'success' }}
        with:
          path: site
      - name: Compare with the last night
        if: ${{ !cancelled() && steps.summary.outcome == 'success' && steps.last.outputs.run != '' }}
        env:
          LAST: ${{ steps.last.outputs.run }}
        run: node bin/tpucheck.js diff "$LAST" latest

  publish:
    needs: merge
    if: ${{ !cancelled() && needs.merge.outputs.published == 'success' }}
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/deploy-pages@v4
        id: pages
