"""Independent random streams from one seed, with no global state."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, fold: int = 0) -> np.random.Generator:
    """Return the random generator for one purpose and fold. It does not depend on what else has been drawn."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), fold, seed])


def child_seed(seed: int, purpose: str, fold: int = 0) -> int:
    """Return an integer seed for one purpose and fold, for libraries that take no generator."""
    return int(generator(seed, purpose, fold).integers(2**31))
