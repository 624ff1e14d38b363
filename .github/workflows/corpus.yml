name: corpus
on:
  schedule:
    - cron: "43 4 * * 3"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  corpus:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Both installers take torch from this folder, so that neither fetches a GPU build.
      - run: pip download --no-deps --index-url https://download.pytorch.org/whl/cpu -d "$RUNNER_TEMP/torch" torch==2.13.0
      - run: pip install .
      - run: python scripts/corpus.py --torch torch==2.13.0
        env:
          PIP_FIND_LINKS: ${{ runner.temp }}/torch
