name: Keep and announce
description: Pushes what `data` has gained, and opens an issue for each night's findings.
runs:
  using: composite
  steps:
    # The text of an issue goes to the branch with its night, and stays there until the issue exists.
    - shell: bash
      run: |
        scripts/data-branch new data tonight
        gradwatch nights --results tonight >> "$GITHUB_STEP_SUMMARY"
        gradwatch nights --news --results tonight > news.md
        scripts/data-branch push data news.md
    - shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
      run: scripts/data-branch announce data
