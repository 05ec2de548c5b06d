name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    # The compilers are Debian 12's. Docker's own filter would refuse io_uring, and skip its tests.
    container:
      image: debian:12
      options: --init --security-opt seccomp=unconfined
    strategy:
      fail-fast: false
      matrix:
        checks: [format shell planted headers tidy, schedules fuzz instructions cost, asan, tsan portable, clang19, project, gcc12]
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run ${{ matrix.checks }}

  # New compilers arrive on their own schedule, so this does not hold up a change.
  newest:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        toolchain: [gcc, clang, qt, mingw, aarch64, musl, packages]
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/matrix ${{ matrix.toolchain }}
