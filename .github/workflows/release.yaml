# A tag such as v1.2.3 publishes the images and the chart to this repository's own registry, and makes a release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  macos-plugin:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target x86_64-apple-darwin
      - run: make plugin-archives ARCHS="amd64 arm64"
      - uses: actions/upload-artifact@v4
        with:
          name: macos-plugin
          path: dist/plugins/*.tar.gz

  release:
    needs: macos-plugin
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      BUILDER: buildah
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install the tools
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu
          sudo apt-get update
          sudo apt-get install --yes buildah gcc-aarch64-linux-gnu
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - uses: actions/download-artifact@v4
        with:
          name: macos-plugin
          path: dist/plugins
      - run: make dist DOWNLOAD_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          helm registry login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          make --assume-old=images push ARCHS="amd64 arm64"
          helm push dist/release/nodewright-*.tgz "oci://$REGISTRY/charts"
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md dist/release/*
