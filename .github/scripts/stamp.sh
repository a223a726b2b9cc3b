#!/usr/bin/env bash
# Prepares a checkout for a release, from the repository's root: checks the tag, and writes the
# repository's address into each crate's manifest. The command and cargo-binstall find the prebuilt
# programs by that address.
set -euo pipefail

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
if [[ $GITHUB_REF_NAME != "v$version" ]]; then
    echo "::error::The tag is $GITHUB_REF_NAME, and the version in Cargo.toml is $version"
    exit 1
fi

for manifest in crates/*/Cargo.toml; do
    sed -i -e '/^repository[ .]/d' \
        -e "/^\[package\]$/a repository = \"$GITHUB_SERVER_URL/$GITHUB_REPOSITORY\"" "$manifest"
done
