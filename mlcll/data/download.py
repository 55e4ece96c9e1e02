"""Fetching one file: checked against its checksum, then renamed into place."""

import hashlib
import http.client
import urllib.request
from pathlib import Path
from typing import IO

from tqdm import tqdm

from mlcll.errors import MlcllError
from mlcll.files import atomic_file

TIMEOUT_SECONDS = 5
_BLOCK = 1 << 16
_SHA256_DIGITS = 64


class MissingDataError(MlcllError):
    """A dataset is not on disk and cannot be downloaded."""


def _checksum(file: IO[bytes], like: str) -> str:
    """SHA-256 or a git blob id, whichever kind `like` is."""
    size = file.seek(0, 2)
    digest = hashlib.sha256() if len(like) == _SHA256_DIGITS else hashlib.sha1(b"blob %d\0" % size)
    file.seek(0)
    while block := file.read(_BLOCK):
        digest.update(block)
    return digest.hexdigest()


def _transfer(response: http.client.HTTPResponse, file: IO[bytes], name: str) -> None:
    size = int(response.headers.get("Content-Length") or 0) or None
    with tqdm(total=size, desc=name, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        while block := response.read(_BLOCK):
            bar.update(file.write(block))
    if size is not None and file.tell() != size:
        raise ValueError(f"the transfer was cut off after {file.tell()} of {size} bytes")


def download(url: str, checksum: str, path: Path) -> None:
    try:
        # The request comes first, so that a machine with no network gets no empty folders.
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, atomic_file(path, "w+b") as file:
            _transfer(response, file, path.name)
            if _checksum(file, checksum) != checksum:
                raise ValueError("the checksum does not match")
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error.__cause__ or error)
        raise MissingDataError(
            f"{path.name} is not in data_dir and its download failed ({cause}); get {url} and save it as {path}"
        ) from error
