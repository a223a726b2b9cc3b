# Makes a release of a tag such as v0.2.0. CONTRIBUTING.md has the steps around it.
name: Release

on:
  push:
    tags: ['v[0-9]*']

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  program:
    name: program (${{ matrix.cpu }})
    strategy:
      matrix:
        include:
          - { cpu: x86_64, runner: ubuntu-24.04 }
          - { cpu: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    # The program travels in bundles, so it is built on glibc 2.28, the oldest that CUDA 13 runs on.
    container: almalinux:8
    timeout-minutes: 60
    steps:
      - name: Prepare the image
        run: |
          dnf install -y -q gcc gcc-c++ git-core gzip make tar
          curl -fsS --retry 3 https://sh.rustup.rs | sh -s -- -y --no-modify-path --profile minimal
          echo "$HOME/.cargo/bin" >> "$GITHUB_PATH"
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Stamp the manifests
        run: .github/scripts/stamp.sh
      - name: Build
        run: cargo build --locked --release --package cargo-gpu-cuda
      # cargo-binstall's metadata and the generated workflows rely on these names.
      - name: Pack
        run: |
          target/release/cargo-gpu --version
          archive="cargo-gpu-cuda-$(uname -m)-unknown-linux-gnu.tar.gz"
          mkdir "$RUNNER_TEMP/assets"
          tar -czhf "$RUNNER_TEMP/assets/$archive" LICENSE-APACHE LICENSE-MIT -C target/release cargo-gpu
          cd "$RUNNER_TEMP/assets"
          sha256sum "$archive" > "$archive.sha256"
      - uses: actions/upload-artifact@v7
        with:
          name: program-${{ matrix.cpu }}
          path: ${{ runner.temp }}/assets
          if-no-files-found: error
          overwrite: true

  # A published crate cannot be replaced, so this waits until both programs are built.
  crates:
    needs: program
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Stamp the manifests
        run: .github/scripts/stamp.sh
      # Cargo builds every package first, and then uploads each one after those that it depends on.
      - name: Publish
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}
          ALREADY_PUBLISHED: ${{ vars.ALREADY_PUBLISHED }}
        run: |
          excluded=()
          for crate in $ALREADY_PUBLISHED; do excluded+=(--exclude "$crate"); done
          cargo publish --workspace --locked --allow-dirty "${excluded[@]}"

  # This comes last, since a prebuilt program's `init` names the published libraries.
  release:
    needs: crates
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: program-*
          merge-multiple: true
          path: ${{ runner.temp }}/assets
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes \
            "$RUNNER_TEMP"/assets/*
