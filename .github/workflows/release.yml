name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: The tag must name the version
        run: test "$(python install.py --version)" = "studio-installer ${GITHUB_REF_NAME#v}"
      - run: python scripts/test.py
      - run: pipx run build
      - name: Publish, with the newest section of the changelog as the notes
        run: |
          awk '/^## / { n++ } n == 1' CHANGELOG.md | tail -n +2 > "$RUNNER_TEMP/notes.md"
          gh release create "$GITHUB_REF_NAME" dist/* --notes-file "$RUNNER_TEMP/notes.md"
        env:
          GH_TOKEN: ${{ github.token }}
