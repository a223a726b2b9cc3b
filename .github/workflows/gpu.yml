# Written by `cargo gpu matrix`. Do not edit it: change gpu.lock or
# [workspace.metadata.gpu.matrix] in Cargo.toml, and run the command again.

name: GPU

on:
  push:
    branches: [main, master]
  pull_request:
  merge_group:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow_ref }}-${{ github.event_name }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-22.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry
            ~/.cargo/git
            ~/.cache/cargo-gpu/toolkits
            ~/.cache/cargo-gpu/compilers
            ~/.cache/cargo-gpu/cache
            target
          key: gpu-check-${{ hashFiles('Cargo.lock', 'gpu.lock', '.github/workflows/gpu.yml') }}
      - name: Check the lock
        run: |
          cargo gpu lock --check
      - name: Check this workflow
        run: |
          cargo gpu matrix --check --output .github/workflows/gpu.yml
      - name: Build
        run: |
          cargo gpu build --locked --toolkit 12.9
      - name: Test without a GPU
        run: |
          cargo xtask test

  build:
    name: build ${{ matrix.bundle }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { bundle: cuda-12.9, toolkit: '12.9', archs: '80,90', sanitizer: true }
          - { bundle: cuda-13.1, toolkit: '13.1', archs: '80,90', sanitizer: true }
    runs-on: ubuntu-22.04
    timeout-minutes: 60
    env:
      MATRIX_TOOLKIT: ${{ matrix.toolkit }}
      MATRIX_ARCHS: ${{ matrix.archs }}
      MATRIX_SANITIZER: ${{ matrix.sanitizer }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry
            ~/.cargo/git
            ~/.cache/cargo-gpu/toolkits
            ~/.cache/cargo-gpu/compilers
            ~/.cache/cargo-gpu/cache
            target
          key: gpu-${{ matrix.bundle }}-${{ hashFiles('Cargo.lock', 'gpu.lock', '.github/workflows/gpu.yml') }}
      - name: Build and verify
        run: |
          cargo gpu build --locked \
            --toolkit "$MATRIX_TOOLKIT" --arch "$MATRIX_ARCHS" \
            ${MATRIX_SANITIZER:+--with-sanitizer} \
            --bundle "$RUNNER_TEMP/bundle.tar.gz"
      - name: Upload the bundle
        uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.bundle }}
          path: ${{ runner.temp }}/bundle.tar.gz
          if-no-files-found: error
          retention-days: 7
          overwrite: true

  gpu-smoke:
    name: smoke (sm_${{ matrix.arch }}, CUDA ${{ matrix.toolkit }})
    needs: [check, build]
    if: ${{ !(github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository) }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: '80', toolkit: '12.9', bundle: cuda-12.9, labels: [self-hosted, linux, gpu-sm80] }
          - { arch: '80', toolkit: '13.1', bundle: cuda-13.1, labels: [self-hosted, linux, gpu-sm80] }
          - { arch: '90', toolkit: '12.9', bundle: cuda-12.9, labels: [self-hosted, linux, gpu-sm90] }
          - { arch: '90', toolkit: '13.1', bundle: cuda-13.1, labels: [self-hosted, linux, gpu-sm90] }
    runs-on: ${{ matrix.labels }}
    timeout-minutes: 30
    env:
      CARGO_GPU_REQUIRE: '1'
      MATRIX_ARCH: ${{ matrix.arch }}
      MATRIX_TOOLKIT: ${{ matrix.toolkit }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: ${{ matrix.bundle }}
          path: ${{ runner.temp }}
      - name: Unpack the bundle
        run: |
          mkdir -p "$RUNNER_TEMP/bundle" "$RUNNER_TEMP/reports"
          tar -xzf "$RUNNER_TEMP/bundle.tar.gz" -C "$RUNNER_TEMP/bundle" --no-same-owner
      - name: Check the GPU
        run: |
          "$RUNNER_TEMP/bundle/cargo-gpu" detect --bundle "$RUNNER_TEMP/bundle" --expect "$MATRIX_ARCH"
      - name: Run smoke
        run: |
          "$RUNNER_TEMP/bundle/cargo-gpu" smoke --bundle "$RUNNER_TEMP/bundle" --expect "$MATRIX_ARCH" \
            --junit "$RUNNER_TEMP/reports/junit.xml"
      - name: Upload the reports
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: reports-smoke.${{ strategy.job-index }}
          path: ${{ runner.temp }}/reports
          if-no-files-found: ignore
          retention-days: 7
          overwrite: true

  gpu-sanitize:
    name: sanitize (sm_${{ matrix.arch }}, CUDA ${{ matrix.toolkit }})
    needs: [check, build]
    if: ${{ !(github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository) }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: '80', toolkit: '12.9', bundle: cuda-12.9, labels: [self-hosted, linux, gpu-sm80] }
          - { arch: '80', toolkit: '13.1', bundle: cuda-13.1, labels: [self-hosted, linux, gpu-sm80] }
          - { arch: '90', toolkit: '12.9', bundle: cuda-12.9, labels: [self-hosted, linux, gpu-sm90] }
          - { arch: '90', toolkit: '13.1', bundle: cuda-13.1, labels: [self-hosted, linux, gpu-sm90] }
    runs-on: ${{ matrix.labels }}
    timeout-minutes: 30
    env:
      CARGO_GPU_REQUIRE: '1'
      MATRIX_ARCH: ${{ matrix.arch }}
      MATRIX_TOOLKIT: ${{ matrix.toolkit }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: ${{ matrix.bundle }}
          path: ${{ runner.temp }}
      - name: Unpack the bundle
        run: |
          mkdir -p "$RUNNER_TEMP/bundle" "$RUNNER_TEMP/reports"
          tar -xzf "$RUNNER_TEMP/bundle.tar.gz" -C "$RUNNER_TEMP/bundle" --no-same-owner
      - name: Check the GPU
        run: |
          "$RUNNER_TEMP/bundle/cargo-gpu" detect --bundle "$RUNNER_TEMP/bundle" --expect "$MATRIX_ARCH"
      - name: Run sanitize
        run: |
          "$RUNNER_TEMP/bundle/cargo-gpu" sanitize --bundle "$RUNNER_TEMP/bundle" --expect "$MATRIX_ARCH" \
            --junit "$RUNNER_TEMP/reports/junit.xml" \
            --tool all --log-dir "$RUNNER_TEMP/reports/logs"
      - name: Upload the reports
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: reports-sanitize.${{ strategy.job-index }}
          path: ${{ runner.temp }}/reports
          if-no-files-found: ignore
          retention-days: 7
          overwrite: true

  result:
    name: GPU result
    needs: [check, build, gpu-smoke, gpu-sanitize]
    if: always()
    runs-on: ubuntu-22.04
    timeout-minutes: 5
    env:
      CPU_JOBS: |
        check=${{ needs.check.result }}
        build=${{ needs.build.result }}
      GPU_JOBS: |
        gpu-smoke=${{ needs.gpu-smoke.result }}
        gpu-sanitize=${{ needs.gpu-sanitize.result }}
      IS_FORK: ${{ github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository }}
    steps:
      - name: Require every job
        run: |
          status=0
          for job in $CPU_JOBS $GPU_JOBS; do
            if [[ $job == *=success ]]; then
              echo "$job"
            elif [[ $job == gpu-*=skipped && $IS_FORK == true ]]; then
              echo "::warning::${job%=*} did not run: a fork's code is kept off the GPU runners"
            else
              echo "::error::${job%=*} did not succeed: ${job#*=}"
              status=1
            fi
          done
          exit "$status"
