"""The cache folder, and keeping its parts within their size."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 4 << 30  # of each kind of thing that is cached


def cache_dir() -> Path:
    """Where downloads, parsed files and encodings are kept."""
    return Path(os.environ.get("MLCLL_CACHE") or platformdirs.user_cache_dir("mlcll"))


def trim(files: Iterable[Path], in_use: Path) -> None:
    """Delete the files that were used longest ago, until the rest fit."""
    with suppress(OSError):  # another process is using or trimming them, or the cache is read-only
        os.utime(in_use)
        total = 0
        for status, path in sorted(((path.stat(), path) for path in files), key=lambda own: -own[0].st_mtime):
            total += status.st_size
            if total > MOST_BYTES and path != in_use:
                path.unlink()
