# Builds a wheel and a plain binary for each platform. For a tag such as v0.2.0, it also publishes them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, platform: linux-x86_64 }
          - { runner: ubuntu-24.04-arm, platform: linux-aarch64 }
          - { runner: macos-15-intel, platform: macos-x86_64 }
          - { runner: macos-15, platform: macos-aarch64 }
          - { runner: windows-2025, platform: windows-x86_64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - name: Build and test the wheel
        run: |
          python -m pip install cibuildwheel==4.4.0
          python -m cibuildwheel crates/planrail-py --output-dir dist
      - name: Check that the tag names the wheel's version
        if: github.ref_type == 'tag'
        run: ls dist/planrail-"${GITHUB_REF_NAME#v}"-*.whl
      - name: Archive the wheel's executable
        env:
          PLATFORM: ${{ matrix.platform }}
        run: |
          python -m zipfile --extract dist/*.whl wheel
          mv wheel/*.data/scripts archive
          chmod +x archive/planrail*
          cp LICENSE archive
          (cd archive && tar -czf "../dist/planrail-$PLATFORM.tar.gz" -- *)
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.platform }}
          path: dist

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      # For PyPI's trusted publishing.
      id-token: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - name: Create the GitHub release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          cd dist
          checksums=$(sha256sum -- *)
          echo "$checksums" >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." -- *
      - uses: astral-sh/setup-uv@v7
      - name: Publish the wheels on PyPI
        run: uv publish --trusted-publishing always dist/*.whl
