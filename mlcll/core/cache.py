"""The cache folder, and keeping its parts within their size."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 4 << 30  # of each kind of thing that is cached


def cache_dir() -> Path:
    """Return the folder in which downloads, parsed files and encodings are kept."""
    return Path(os.environ.get("MLCLL_CACHE") or platformdirs.user_cache_dir("mlcll"))


def trim(files: Iterable[Path], in_use: Path) -> None:
    """Delete the least recently used files until the rest fit in MOST_BYTES. `in_use` is always kept."""
    with suppress(OSError):  # another process is using or trimming them, or the cache is read-only
        os.utime(in_use)
        statuses = {path: path.stat() for path in files}
        newest_first = sorted(statuses, key=lambda path: -statuses[path].st_mtime)
        total = 0
        for path in newest_first:
            total += statuses[path].st_size
            if total > MOST_BYTES and path != in_use:
                path.unlink()
