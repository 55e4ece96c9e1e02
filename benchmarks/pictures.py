"""`fit --image` and `evaluate` on pictures of one to three handwritten digits, with simulated marks.

python -m benchmarks.pictures [--image-encoder NAME]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits

from mlcll import Tagger

_MARKS = 4
_SIDE = 8
_SLOTS = 3
_ZOOM = 4
_TO_EIGHT_BITS = 15.9  # the digits' grey levels go up to 16
# For each part, the number of pictures and the source digits that they are made of. The parts share no digit.
_PARTS = {"train": (400, range(1200)), "test": (100, range(1200, 1797))}


def _write(folder: Path, part: str, rng: np.random.Generator) -> Path:
    digits = load_digits()
    n_rows, sources = _PARTS[part]
    rows = []
    for row in range(n_rows):
        chosen = rng.choice(sources, rng.integers(1, _SLOTS + 1))
        strip = np.zeros((_SIDE, _SLOTS, _SIDE))
        for slot, source in zip(rng.permutation(_SLOTS), chosen, strict=False):
            strip[:, slot] = digits.images[source]
        picture = Image.fromarray((strip.reshape(_SIDE, -1) * _TO_EIGHT_BITS).astype(np.uint8))
        picture.resize((_ZOOM * picture.width, _ZOOM * picture.height)).save(folder / f"{part}{row}.png")
        present = set(digits.target[chosen])
        named = present if part == "test" else rng.choice(sorted(set(range(10)) - present), _MARKS, replace=False)
        rows.append((f"{part}{row}.png", ";".join(map(str, named))))
    pd.DataFrame(rows, columns=["picture", "digits"]).to_csv(folder / f"{part}.csv", index=False)
    return folder / f"{part}.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image-encoder", default="")
    backbone = parser.parse_args().image_encoder
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        train, test = (_write(Path(folder), part, rng) for part in _PARTS)
        tagger = Tagger.fit(train, not_labels="digits", image="picture", image_encoder=backbone, check=False)
        result = tagger.evaluate(test, true_labels="digits")
    print(f"average precision {result.overall['average_precision']:.3f}, floor {result.floor['average_precision']:.3f}")


if __name__ == "__main__":
    main()
