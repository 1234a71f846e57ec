name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.12", qt: PySide6 }
          - { python: "3.14", qt: PyQt6 }
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run
        env:
          UV_PYTHON: ${{ matrix.python }}
          QT_BINDING: ${{ matrix.qt }}

  platforms:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: pyvista/setup-headless-display-action@v4 # software OpenGL for Windows
        if: runner.os == 'Windows'
      - run: scripts/test
        shell: bash

  install:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: scripts/check-install
