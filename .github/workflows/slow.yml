name: Slow tests

on:
  schedule:
    - cron: "17 3 * * 1" # Mondays, 03:17 UTC
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}

jobs:
  slow:
    runs-on: ubuntu-latest
    # The tests are written for Debian's Slurm and Chromium. In a container, apt also starts none of the servers.
    container:
      image: python:3.11-bookworm
      options: --init --shm-size=2g
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - name: Install Chromium, Java, LaTeX, nginx and Slurm
        env:
          DEBIAN_FRONTEND: noninteractive
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends \
            chromium default-jre-headless procps texlive-latex-base texlive-latex-recommended \
            nginx munge slurmctld slurmd slurm-client
      - name: Install llama.cpp from conda-forge
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-root-path: /opt/micromamba
          environment-name: llama
          create-args: llama.cpp
          condarc: |
            channels: [conda-forge]
          init-shell: none
      # Only this one program goes on the PATH, so that nothing else of conda's hides the system's.
      - name: Put llama-server on the PATH
        run: |
          ln -s /opt/micromamba/envs/llama/bin/llama-server /usr/local/bin/llama-server
          llama-server --version
      - run: python make.py slow
