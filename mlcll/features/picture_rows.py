"""A dataset whose rows are picture files, which are decoded only when a network needs them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mlcll.core.errors import MlcllError, file_error
from mlcll.core.installs import needed_by
from mlcll.features.frame import Column, Frame
from mlcll.features.pictures import DEFAULT_IMAGE_ENCODER, PictureEncoder, open_picture, squared
from mlcll.features.vector_cache import content_key

_HASHED_BYTES = 1 << 16  # with its size, they tell one file from another at a small part of the cost
_KEPT_BYTES = 2 << 30  # of decoded pictures


def _digest(path: Path) -> str:
    with open(path, "rb") as file:
        return content_key(file.read(_HASHED_BYTES) + str(path.stat().st_size).encode()).hex()


@dataclass(frozen=True)
class Pictures:
    """The picture files of n rows. Copies of a file have one digest, so they can stay on one side of a split."""

    name: str
    paths: np.ndarray
    digests: np.ndarray
    decoded: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)  # shared with every selection of rows

    @classmethod
    def of(cls, name: str, paths: Sequence[Path | None], error: Callable[[int, str], MlcllError]) -> "Pictures":
        """Find and hash the files. `error(row, cause)` makes the error for a row whose file is missing."""
        digests = []
        for row, path in enumerate(paths):
            if not (path and path.is_file()):
                raise error(row, f"there is no picture {str(path)!r:.300}" if path else "the row has no picture")
            digests.append(_digest(path))
        return cls(name, np.array(paths, dtype=object), np.array(digests, dtype=object))

    @classmethod
    def joined(cls, parts: Sequence["Pictures"]) -> "Pictures":
        paths = np.concatenate([part.paths for part in parts])
        digests = np.concatenate([part.digests for part in parts])
        return cls(parts[0].name, paths, digests)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.paths), 1

    @property
    def columns(self) -> tuple[Column]:
        """The digests as a Frame's columns, so that rows can be hashed and compared as a Frame's are."""
        return (Column(self.name, "category", self.digests),)

    def __getitem__(self, rows: np.ndarray | slice) -> "Pictures":
        return replace(self, paths=self.paths[rows], digests=self.digests[rows])

    def _square(self, path: Path, digest: str, side: int) -> np.ndarray:
        if (square := self.decoded.get((digest, side))) is None:
            with needed_by("pictures", "images"):
                import PIL  # noqa: F401 (so that a missing package is reported here)
            try:
                square = np.asarray(squared(open_picture(path), side)).transpose(2, 0, 1)
            except Exception as fault:  # each of Pillow's decoders raises its own
                raise file_error(path, f"is damaged or not a picture ({fault})") from fault
            if len(self.decoded) * square.nbytes < _KEPT_BYTES:
                self.decoded[digest, side] = square
        return square

    def pixels(self, side: int) -> np.ndarray:
        """Return the pictures as (n, 3, side, side) values from 0 to 255."""
        return np.stack(
            [self._square(path, digest, side) for path, digest in zip(self.paths, self.digests, strict=True)]
        )

    def encoded(self) -> Frame:
        """Return the pictures as the vectors of a frozen encoder, for a method that fine-tunes nothing."""
        encoder = PictureEncoder(DEFAULT_IMAGE_ENCODER)
        vectors = encoder.encode(self.paths.tolist(), lambda row, cause: MlcllError(cause))
        return Frame((Column(self.name, "image", vectors, encoder),))


@dataclass(frozen=True)
class Pixels:
    """Pictures as an array that is decoded a batch at a time."""

    pictures: Pictures
    side: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pictures.shape[0], 3, self.side, self.side

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.pictures[rows].pixels(self.side)
