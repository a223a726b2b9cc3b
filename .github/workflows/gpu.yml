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
    runs-on: ubuntu-latest
    container: buildpack-deps:jammy
    timeout-minutes: 60
    steps:
      - name: Prepare the image
        working-directory: .
        run: |
          apt-get update -qq
          DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends cmake git-lfs sudo zstd
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          curl -fsS --retry 3 https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --profile minimal --component clippy,rustfmt
          echo "${CARGO_HOME:-$HOME/.cargo}/bin" >> "$GITHUB_PATH"
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Cache cargo's downloads and target folder
        uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry
            ~/.cargo/git
            target
          key: gpu-cargo/${{ runner.arch }}/check/${{ hashFiles('.github/workflows/gpu.yml') }}/${{ hashFiles('Cargo.lock') }}/${{ github.sha }}
          restore-keys: gpu-cargo/${{ runner.arch }}/check/${{ hashFiles('.github/workflows/gpu.yml') }}/${{ hashFiles('Cargo.lock') }}/
      - name: Check the lock
        run: |
          cargo gpu lock --check
      - name: Check this workflow
        run: |
          cargo gpu matrix --check --output .github/workflows/gpu.yml

  build:
    name: build ${{ matrix.bundle }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { bundle: cuda-12.9, toolkit: '12.9', archs: '80,90', sanitizer: true }
          - { bundle: cuda-13.1, toolkit: '13.1', archs: '80,90', sanitizer: true }
    runs-on: ubuntu-latest
    container: buildpack-deps:jammy
    timeout-minutes: 60
    env:
      MATRIX_TOOLKIT: ${{ matrix.toolkit }}
      MATRIX_ARCHS: ${{ matrix.archs }}
      MATRIX_SANITIZER: ${{ matrix.sanitizer }}
    steps:
      - name: Prepare the image
        working-directory: .
        run: |
          apt-get update -qq
          DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends cmake git-lfs sudo zstd
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          curl -fsS --retry 3 https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --profile minimal --component clippy,rustfmt
          echo "${CARGO_HOME:-$HOME/.cargo}/bin" >> "$GITHUB_PATH"
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 2
      - name: Cache the toolkit, the host compiler and the pinned libraries
        uses: actions/cache@v5
        with:
          path: |
            ~/.cache/cargo-gpu/toolkits
            ~/.cache/cargo-gpu/compilers
            ~/.cache/cargo-gpu/libraries
          key: gpu-store/${{ runner.arch }}/${{ matrix.toolkit }}/${{ hashFiles('gpu.lock') }}
      - name: Cache the compiled kernels
        uses: actions/cache@v5
        with:
          path: ~/.cache/cargo-gpu/cache
          key: gpu-kernels/${{ runner.arch }}/${{ matrix.bundle }}/${{ hashFiles('.github/workflows/gpu.yml') }}/${{ github.sha }}
          restore-keys: |
            gpu-kernels/${{ runner.arch }}/${{ matrix.bundle }}/${{ hashFiles('.github/workflows/gpu.yml') }}/
            gpu-kernels/${{ runner.arch }}/${{ matrix.bundle }}/
      - name: Cache cargo's downloads and target folder
        uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry
            ~/.cargo/git
            target
          key: gpu-cargo/${{ runner.arch }}/${{ matrix.bundle }}/${{ hashFiles('.github/workflows/gpu.yml') }}/${{ hashFiles('Cargo.lock') }}/${{ github.sha }}
          restore-keys: gpu-cargo/${{ runner.arch }}/${{ matrix.bundle }}/${{ hashFiles('.github/workflows/gpu.yml') }}/${{ hashFiles('Cargo.lock') }}/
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
      - name: Test without a GPU
        if: matrix.bundle == 'cuda-12.9'
        env:
          CARGO_GPU_LINEINFO: '1'
        run: |
          cargo xtask test
      - name: Show the kernels that changed
        if: github.event_name == 'pull_request' && matrix.bundle == 'cuda-12.9'
        continue-on-error: true
        run: |
          cargo gpu kernels --baseline 'HEAD^' --locked \
            --toolkit "$MATRIX_TOOLKIT" --arch "$MATRIX_ARCHS"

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
          exec "$RUNNER_TEMP/bundle/cargo-gpu" smoke --bundle "$RUNNER_TEMP/bundle" --expect "$MATRIX_ARCH" \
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
          exec "$RUNNER_TEMP/bundle/cargo-gpu" sanitize --bundle "$RUNNER_TEMP/bundle" --expect "$MATRIX_ARCH" \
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
    runs-on: ubuntu-latest
    timeout-minutes: 5
    env:
      JOBS: |
        check=${{ needs.check.result }}
        build=${{ needs.build.result }}
        gpu-smoke=${{ needs.gpu-smoke.result }}
        gpu-sanitize=${{ needs.gpu-sanitize.result }}
      IS_FORK: ${{ github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository }}
    steps:
      - name: Require every job
        run: |
          status=0
          for job in $JOBS; do
            if [[ $job == *=success ]]; then
              echo "$job"
            elif [[ $job == gpu-*=skipped && $IS_FORK == true ]]; then
              echo "::error::${job%=*} did not run: a fork's code is kept off the GPU runners." \
                "A maintainer can push this commit to a branch here, and open a pull request from that."
              status=1
            else
              echo "::error::${job%=*} did not succeed: ${job#*=}"
              status=1
            fi
          done
          exit "$status"
