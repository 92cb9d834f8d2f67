name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
      - run: sudo -E env "PATH=$PATH" RUSTUP_TOOLCHAIN=1.95 .ci/run

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal
      - run: cargo +1.95 run --locked --package unmoor -- explain

  dist:
    runs-on: ubuntu-24.04
    # The image's tools and the ARM compiler are Debian 12's.
    container: rust:1.95-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: cargo xtask dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist
