name: CI
on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      # The runner's conda installs RabbitMQ 4 from conda-forge.
      - run: echo "$CONDA/condabin" >>"$GITHUB_PATH"
      - run: bash .ci/run

  package:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-latest
    # A binary may need the glibc that it was built with, and this image's is older than the runner's.
    container: rust:1.95-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install --yes --no-install-recommends python3-venv
      - run: scripts/package
      - name: Check that the tag is the version
        run: ls target/dist/avropub-"${GITHUB_REF_NAME#v}"-*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist/

  release:
    needs: [ci, package]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: gh release create "$GITHUB_REF_NAME" avropub-* --verify-tag --notes "CHANGELOG.md has the changes."
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
