name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.command }}
    runs-on: ubuntu-latest
    container:
      image: debian:12
      # gdb and LeakSanitizer trace the process, and ThreadSanitizer turns off address randomization.
      options: --cap-add SYS_PTRACE --security-opt seccomp=unconfined
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        command:
          - .ci/run
          - scripts/matrix gcc-static
          - scripts/matrix gcc-shared
          - scripts/matrix clang-static
          - scripts/matrix clang-shared
          - scripts/matrix aarch64
          - scripts/matrix avx512
    env:
      CCACHE_DIR: /var/cache/ccache
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates git zstd
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: /var/cache/ccache
          key: ccache-${{ strategy.job-index }}-${{ github.sha }}
          restore-keys: ccache-${{ strategy.job-index }}-
      - run: ${{ matrix.command }}
      - if: matrix.command == '.ci/run'
        uses: actions/upload-artifact@v4
        with:
          name: packages-and-reference
          path: |
            build/packages
            build/reference
