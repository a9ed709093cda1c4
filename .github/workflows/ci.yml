name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    name: ${{ matrix.command }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        command: [bash .ci/run, make test-outside]
    steps:
      - uses: actions/checkout@v5
      # PyTorch and the benchmarks' peers need more disk than a runner has free.
      - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      # The sanitizers' shadow memory does not fit the runner's default address randomisation.
      - run: sudo sysctl vm.mmap_rnd_bits=28
      - run: ${{ matrix.command }}

  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - run: make wheel
      - name: Install it and read a file
        run: |
          python3 -m venv "$RUNNER_TEMP/user"
          "$RUNNER_TEMP/user/bin/pip" install dist/*.whl
          "$RUNNER_TEMP/user/bin/headrace" read dist/*.tar.gz --verify
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ runner.arch }}
          path: dist/
          if-no-files-found: error
