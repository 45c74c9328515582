# Checks a repository's CUDA kernels on GitHub's ordinary runners, which have no GPU.
#
# 1. Copy this file to .github/workflows/warpgrind.yml, and keep `pytest` or `ctest` in the matrix, or both.
# 2. Set the repository variable WARPGRIND_URL to the address of warpgrind's wheel, or to git+https://... of its source.
name: warpgrind

on: [push, pull_request]

permissions:
  contents: read
  actions: read
  security-events: write

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        suite: [pytest, ctest]
    env:
      WARPGRIND_URL: ${{ vars.WARPGRIND_URL }}
      # On an A100, Triton and CUTLASS keep to instructions that the virtual GPU has.
      WARPGRIND_OPTIONS: --model a100 --sarif warpgrind.sarif --junit warpgrind.xml --html warpgrind.html
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install
        if: matrix.suite == 'pytest'
        run: pip install "warpgrind @ ${WARPGRIND_URL:?}" pytest -r requirements.txt
      - name: Check
        if: matrix.suite == 'pytest'
        run: warpgrind pytest

      - name: Install and build
        if: matrix.suite == 'ctest'
        run: |
          pip install "warpgrind[nvcc] @ ${WARPGRIND_URL:?}"
          cuda=$(python -c 'import nvidia.cu13 as it; print(it.__path__[0])')
          # nvcc and CMake expect these two names, which NVIDIA's wheels lack.
          ln -sfn lib "$cuda/lib64"
          ln -sf libcudart.so.13 "$cuda/lib/libcudart.so"
          cmake -B build -DCMAKE_CUDA_COMPILER="$cuda/bin/nvcc" -DCMAKE_CUDA_ARCHITECTURES=80 \
            -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCMAKE_CUDA_FLAGS=-lineinfo
          cmake --build build -j "$(nproc)"
      - name: Check
        if: matrix.suite == 'ctest'
        run: warpgrind ctest --test-dir build --output-on-failure -j "$(nproc)"

      - name: Show the findings at their lines
        if: ${{ !cancelled() && hashFiles('warpgrind.sarif') != '' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: warpgrind.sarif
          category: warpgrind-${{ matrix.suite }}
      - name: Keep the JUnit and HTML reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: warpgrind-${{ matrix.suite }}
          path: |
            warpgrind.xml
            warpgrind.html
