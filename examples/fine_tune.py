"""Fine-tune a pretrained network on pictures, from marks alone. It needs the extra `images`.

    python examples/fine_tune.py

Each picture holds two of scikit-learn's handwritten digits, and its simulated marks name digits that it lacks.
For your own pictures, change `Pictures` and give it your marks.
"""

import argparse

import numpy as np
import torch
from lightning import Trainer, seed_everything
from sklearn.datasets import load_digits
from torch.utils.data import Dataset
from transformers import AutoModelForImageClassification

from mlcll.lightning import ComplementaryDataModule, ComplementaryModule
from mlcll.losses import GDF

DIGITS = 10
MARKS_A_PICTURE = 4
SIZE = (32, 64)
BRIGHTEST = 16


class Pictures(Dataset):
    """Items are a picture (3, height, width) and a row of `targets`: marks to train on, or true labels to test by."""

    def __init__(self, pixels: np.ndarray, targets: np.ndarray) -> None:
        self.pixels, self.targets = torch.tensor(pixels, dtype=torch.float32), targets

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, np.ndarray]:
        grey = torch.nn.functional.interpolate(self.pixels[row, None, None], SIZE, mode="bilinear")[0]
        return (grey / BRIGHTEST * 2 - 1).expand(3, -1, -1), self.targets[row]


def compose(images: np.ndarray, digits: np.ndarray, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Pairs of digits side by side (rows, 8, 16), and their true labels (rows, 10)."""
    pairs = rng.integers(len(images), size=(rows, 2))
    return np.concatenate(images[pairs.T], axis=2), np.eye(DIGITS, dtype=bool)[digits[pairs]].any(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backbone", default="microsoft/resnet-50", help="a name on Hugging Face, or a folder")
    parser.add_argument("--rows", type=int, default=1500, help="training pictures")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    seed_everything(0, verbose=False)

    rng, source = np.random.default_rng(0), load_digits()
    pixels, truth = compose(source.images[:1400], source.target[:1400], options.rows, rng)
    unseen = compose(source.images[1400:], source.target[1400:], options.rows // 4, rng)  # none of the same digits
    marks = (rng.random(truth.shape) + truth).argsort(1).argsort(1) < MARKS_A_PICTURE
    data = ComplementaryDataModule.from_dataset(
        Pictures(pixels, marks), test=Pictures(*unseen), validation=0.1, batch_size=64
    )

    net = AutoModelForImageClassification.from_pretrained(
        options.backbone, num_labels=DIGITS, ignore_mismatched_sizes=True
    ).train()
    module = ComplementaryModule(net, loss=GDF(), lr=3e-4, optimizer=torch.optim.AdamW)
    trainer = Trainer(max_epochs=options.epochs, devices=1, logger=False, enable_checkpointing=False)
    trainer.test(module, data)  # with a new last layer, this is chance
    trainer.fit(module, data)
    trainer.test(module, data)


if __name__ == "__main__":
    main()
