"""Pictures as vectors from a pretrained backbone (the `images` extra)."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.core.tables import unit_rows
from mlcll.features.encoder import Encoder, loading
from mlcll.features.vector_cache import content_key

DEFAULT_IMAGE_ENCODER = "facebook/dinov2-small"
# Pillow can open more, but hands PostScript to an interpreter.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "ICO")
_DECODED_SIDE = 768  # at least twice what a backbone takes
_USUAL_SIDE = 224
_MOST_SQUEEZE = 4 / 3  # backbones are trained on pictures distorted this much
_MARGIN_COLOUR = (128, 128, 128)
_TWELVE_BITS = 4095
_SIXTEEN_BITS = 65535


def _eight_bits(picture: Any) -> Any:
    """Scale a grey picture of 16 or 32 bits to 8. Pillow's conversion would clip it to white."""
    from PIL import Image

    values = np.nan_to_num(np.asarray(picture, dtype=np.float32))
    if picture.mode.startswith("I;16"):  # scanners and X-ray machines fill only twelve
        low = 0.0
        high = _TWELVE_BITS if values.max() <= _TWELVE_BITS else _SIXTEEN_BITS
    else:
        low = values.min()
        high = values.max()
    return Image.fromarray(np.round((values - low) * (255 / (high - low or 1))).astype(np.uint8))


def open_picture(path: Path) -> Any:
    """Return an RGB image, upright as its EXIF data says, with white behind anything transparent."""
    from PIL import Image, ImageOps

    Image.init()
    with (
        warnings.catch_warnings(action="ignore"),  # about metadata, which is not used
        Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as stored,
    ):
        stored.draft(None, (_DECODED_SIDE, _DECODED_SIDE))
        picture = ImageOps.exif_transpose(stored)
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bits(picture)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("RGB")
    picture.thumbnail((_DECODED_SIDE, _DECODED_SIDE))
    return picture


def squared(picture: Any, side: int) -> Any:
    """Fit the whole picture in a square, by squeezing it a little and adding margins. A crop could lose a label."""
    from PIL import Image

    size = [max(1, round(side * min(1, _MOST_SQUEEZE * length / max(picture.size)))) for length in picture.size]
    square = Image.new("RGB", (side, side), _MARGIN_COLOUR)
    square.paste(picture.resize(size, Image.Resampling.BICUBIC), [(side - length) // 2 for length in size])  # type: ignore[arg-type]
    return square


def _pooled(states: np.ndarray) -> np.ndarray:
    """Pool a CNN's states by their mean. For a transformer, put its first token beside the mean of its patches."""
    parts = [states.mean((2, 3))] if states.ndim == 4 else [states[:, 0].copy(), states[:, 1:].mean(1)]
    return unit_rows(np.hstack(list(map(unit_rows, parts))))


class PictureEncoder(Encoder):
    """A vision model that transformers can load."""

    method = "pictures 1"
    unit = " pictures"
    batch_size = 16

    def _parts(self, commit: str | None) -> tuple[Any, Any]:
        with loading(self.name, "images"):
            import PIL  # noqa: F401 (so that a missing package is reported here)
            from transformers import AutoImageProcessor, AutoModel

            safely: dict[str, Any] = {"revision": commit, "trust_remote_code": False}
            processor = AutoImageProcessor.from_pretrained(self.name, **safely)
            return processor, AutoModel.from_pretrained(self.name, **safely)

    def save(self, folder: Path) -> None:
        for part in self._parts(self.commit):
            part.save_pretrained(folder)

    def _load(self, commit: str | None) -> Callable[[list[Any]], Any]:
        processor, model = self._parts(commit)
        with loading(self.name, "images"):
            model = getattr(model, "vision_model", model).float().eval().requires_grad_(False)
            size = (processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size) or {}
            side = size.get("height") or size.get("shortest_edge") or _USUAL_SIDE

        def encode(pictures: list[Any]) -> np.ndarray:
            squares = [squared(picture, side) for picture in pictures]
            pixels = processor(squares, do_resize=False, do_center_crop=False, return_tensors="pt")["pixel_values"]
            return _pooled(model(pixel_values=pixels).last_hidden_state.numpy())

        return encode

    def _probe(self) -> Any:
        from PIL import Image

        rows, columns = np.indices((_USUAL_SIDE, _USUAL_SIDE))
        return Image.fromarray(np.dstack([rows, rows ^ columns, rows * columns // _USUAL_SIDE]).astype(np.uint8))

    def encode(self, paths: Sequence[Path | None], error: Callable[[int, str], MlcllError]) -> np.ndarray:
        """Return a unit vector for each file, and zeros for None. `error(row, cause)` makes a bad file's error."""

        def attempt(action: Callable[[Path], Any], row: int) -> Any:
            path = paths[row]
            try:
                if not (path and path.is_file()):
                    raise FileNotFoundError(0, "there is no such file")
                return action(path)
            except Exception as fault:  # each of Pillow's decoders raises its own
                cause = getattr(fault, "strerror", None) or f"it is damaged or not a picture: {fault}"
                raise error(row, f"the picture {str(path)!r:.300} cannot be read ({cause})") from fault

        # Every file is found before any is encoded, so a wrong path costs no wait.
        keys = [content_key(attempt(Path.read_bytes, row)) if path else b"" for row, path in enumerate(paths)]
        rows: dict[bytes, int] = {}
        for row, key in enumerate(keys):
            rows.setdefault(key, row)
        rows.pop(b"", None)
        return self.vectors(keys, rows, lambda row: attempt(open_picture, row))
