"""Fetching one file: checked against its checksum, then renamed into place."""

import hashlib
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from mlcll.core.errors import MlcllError
from mlcll.core.files import atomic_file

_TIMEOUT_SECONDS = (10, 60)  # to connect, and between two blocks
_RETRIES = 2
_SHA256_DIGITS = 64


class MissingDataError(MlcllError):
    """A dataset is not on disk and cannot be downloaded."""


def _checksum(content: bytes, like: str) -> str:
    """Return the content's SHA-256 or its git blob id, whichever kind of checksum `like` is."""
    digest = hashlib.sha256() if len(like) == _SHA256_DIGITS else hashlib.sha1(b"blob %d\0" % len(content))
    digest.update(content)
    return digest.hexdigest()


def download(url: str, checksum: str, path: Path) -> None:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    transfer = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_TIMEOUT_SECONDS)
    try:
        # In a scratch folder, so that a failure leaves nothing in data_dir.
        with TemporaryDirectory() as scratch:
            source = pooch.create(scratch, "", registry={"file": None}, urls={"file": url}, retry_if_failed=_RETRIES)
            content = Path(source.fetch("file", downloader=transfer)).read_bytes()
        if _checksum(content, checksum) != checksum:
            raise ValueError("the checksum does not match")
        with atomic_file(path, "wb") as file:
            file.write(content)
    except (OSError, ValueError) as error:
        raise MissingDataError(
            f"{path.name} is not in data_dir and its download failed ({error}); get {url} and save it as {path}"
        ) from error
