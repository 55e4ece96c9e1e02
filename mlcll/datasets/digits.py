"""The embedded datasets, composed from scikit-learn's copy of the UCI handwritten digits."""

import numpy as np

from mlcll.core.seeds import generator
from mlcll.core.tables import SupervisedTable

_ROWS = 6000
_SLOTS = 3
_SIDE = 8


def load_single_digits() -> SupervisedTable:
    """Return the 1,797 images of 8 x 8 pixels as they are, each with one label."""
    from sklearn.datasets import load_digits

    source = load_digits()
    labels = source.target[:, None] == np.arange(10)
    return SupervisedTable((source.data / 16).astype(np.float32), labels, tuple(map(str, range(10))))


def load_digit_strips() -> SupervisedTable:
    """Return images of 8 x 24 pixels that show one to three different digits side by side."""
    from sklearn.datasets import load_digits

    source = load_digits()
    by_digit = [source.images[source.target == digit] / 16 for digit in range(10)]
    rng = generator(0, "digits")
    images = np.zeros((_ROWS, _SIDE, _SLOTS * _SIDE), dtype=np.float32)
    labels = np.zeros((_ROWS, 10), dtype=bool)
    for image, shown in zip(images, labels, strict=True):
        for slot, digit in enumerate(rng.choice(10, rng.integers(1, _SLOTS + 1), replace=False)):
            image[:, slot * _SIDE : (slot + 1) * _SIDE] = rng.choice(by_digit[digit])
            shown[digit] = True
    return SupervisedTable(images.reshape(_ROWS, -1), labels, tuple(map(str, range(10))))
