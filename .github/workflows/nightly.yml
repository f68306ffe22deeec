# docs/nightly.md says how to turn this on in a fork.
name: nightly

on:
  schedule:
    - cron: "23 13 * * *" # PyTorch's wheels are usually up by noon UTC
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly

env:
  # Runners differ in their vector width, and builds are compared only on one kind of hardware.
  ATEN_CPU_CAPABILITY: avx2
  GRADWATCH_CACHE_LIMIT: 8
  # Set the repository variable to `all` to run torch.compile's two backends as well.
  EXECUTION: ${{ vars.EXECUTION || 'eager' }}

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    outputs:
      builds: ${{ steps.plan.outputs.builds }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/store
      - id: plan
        # If an index is down, `compare` will record that.
        run: |
          builds=$(gradwatch nightly --plan --device cpu --execution "$EXECUTION" --results data) ||
            [ $? = 3 ]
          echo "builds=$builds" >> "$GITHUB_OUTPUT"

  measure:
    needs: plan
    if: needs.plan.outputs.builds != '[]' && needs.plan.outputs.builds != ''
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      max-parallel: 8
      matrix:
        build: ${{ fromJSON(needs.plan.outputs.builds) }}
    steps:
      - uses: actions/checkout@v4
      - run: scripts/setup
      - env:
          BUILD: ${{ matrix.build }}
        run: >-
          .venv/bin/gradwatch run "$BUILD" --device cpu --execution "$EXECUTION" --no-timing
          --results new
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results-${{ matrix.build }}
          path: new/*/*.parquet
          if-no-files-found: ignore

  # Tries again what failed above, runs both sides of each change again, and records the night.
  compare:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/store
      - run: gradwatch nightly --device cpu --execution "$EXECUTION" --budget 20 --results data
      - if: ${{ !cancelled() }}
        run: scripts/data-branch new data new
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results-compare
          path: new
          if-no-files-found: ignore

  gpu:
    needs: compare
    if: ${{ !cancelled() && vars.GPU_RUNNER != '' }}
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 180
    env:
      GRADWATCH_CACHE_LIMIT: 20
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/store
      - run: gradwatch nightly --device cuda --execution "$EXECUTION" --results data
      - if: ${{ !cancelled() }}
        run: scripts/data-branch new data new
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results-gpu
          path: new
          if-no-files-found: ignore

  # The only job that may write. It runs no torch, and takes only what `import` has checked.
  merge:
    needs: [compare, gpu]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write
      issues: write
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/store
      - run: |
          scripts/data-branch new data tonight
          scripts/data-branch push data
          gradwatch nights --results tonight >> "$GITHUB_STEP_SUMMARY"
          gradwatch nights --news --results tonight > news.md
      - env:
          GH_TOKEN: ${{ github.token }}
        # Without --repo, gh would choose the parent of a fork.
        run: |
          if [ -s news.md ]; then
            gh issue create --repo "$GITHUB_REPOSITORY" --body-file news.md \
              --title "gradwatch: the findings of $(date -u +%F)"
          fi
