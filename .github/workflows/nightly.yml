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
  # Runners differ in their vector width. This leaves two kinds, Intel's and AMD's.
  ATEN_CPU_CAPABILITY: avx2
  GRADWATCH_CACHE_LIMIT: 8 # GB, of a hosted runner's 14
  # Set the repository variable to `eager` to leave torch.compile's two backends out.
  EXECUTION: ${{ vars.EXECUTION || 'all' }}

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    outputs:
      builds: ${{ steps.plan.outputs.builds }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/store
        with:
          import: false
      - id: plan
        # If an index is down, `compare` will record that. The first 16 make two rounds of jobs.
        run: |
          builds=$(gradwatch nightly --plan --device cpu --execution "$EXECUTION" --results data) ||
            [ $? = 3 ]
          echo "builds=$(echo "$builds" | jq -c '.[:16]')" >> "$GITHUB_OUTPUT"

  # The tests that are too long for each commit. Nothing waits for them.
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    env:
      GRADWATCH_CACHE_LIMIT: 15 # the tests keep four builds at once
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/room
      - run: env -u ATEN_CPU_CAPABILITY scripts/test --all

  # Measures a build and those that it is compared with, and runs both sides of each change again.
  measure:
    needs: plan
    if: needs.plan.outputs.builds != '[]' && needs.plan.outputs.builds != ''
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      max-parallel: 8
      matrix:
        build: ${{ fromJSON(needs.plan.outputs.builds) }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/room
      - uses: ./.github/actions/store
        with:
          import: false
      - env:
          BUILD: ${{ matrix.build }}
        # A limit on the step, within the job's six hours, leaves time to hand over what there is.
        timeout-minutes: 300
        run: gradwatch nightly --build "$BUILD" --device cpu --execution "$EXECUTION" --results data
      - if: ${{ !cancelled() }}
        uses: ./.github/actions/hand-over
        with:
          name: ${{ matrix.build }}

  # Tries again what failed above, and records the night.
  compare:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/room
      - uses: ./.github/actions/store
      - timeout-minutes: 300
        run: gradwatch nightly --device cpu --execution "$EXECUTION" --budget 20 --results data
      - if: ${{ !cancelled() }}
        uses: ./.github/actions/hand-over
        with:
          name: compare

  # The only job that may write to the repository. It runs no torch, and takes only what `import` has checked.
  merge:
    needs: compare
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    concurrency: data-branch # which nightly-gpu.yml writes to as well
    permissions:
      contents: write
      issues: write
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/store
      - uses: ./.github/actions/keep

  # Writes the published history and the nights as a site, if the repository variable asks for it.
  site:
    needs: merge
    if: ${{ !cancelled() && vars.PAGES == 'true' }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: read
      pages: read
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/store
        with:
          import: false
      - env:
          GH_TOKEN: ${{ github.token }}
        run: echo "URL=$(gh api "repos/$GITHUB_REPOSITORY/pages" --jq .html_url)" >> "$GITHUB_ENV"
      # The branch stands in for a user's own store, which saves importing all of it each night.
      - run: |
          mkdir home && ln -s ../data home/gradwatch
          XDG_DATA_HOME=$PWD/home gradwatch site site --mine --base-url "$URL" \
            --source-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site

  # It may write to Pages, and runs nothing of ours.
  deploy:
    needs: site
    if: ${{ !cancelled() && needs.site.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
