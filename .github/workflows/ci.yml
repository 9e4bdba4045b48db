name: CI
on:
  push:
    branches: [main]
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
