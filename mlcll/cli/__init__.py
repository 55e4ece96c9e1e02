"""The command line: flags, Hydra and printing."""

import os

# Idle threads that spin take the cores from other programs. These are read once, when the libraries load.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
