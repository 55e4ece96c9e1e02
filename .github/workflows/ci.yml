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
  task:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-latest, tasks: test}
          - {os: ubuntu-latest, tasks: lint docs wheel small}
          - {os: ubuntu-latest, tasks: demo}
          - {os: ubuntu-latest, tasks: oldest}
          - {os: macos-latest, tasks: demo test}
          - {os: windows-latest, tasks: demo test}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install LaTeX
        if: matrix.tasks == 'test'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq --no-install-recommends texlive-latex-base texlive-latex-recommended
      - run: python make.py ${{ matrix.tasks }}
