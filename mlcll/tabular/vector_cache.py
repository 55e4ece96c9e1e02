"""Encodings kept on disk, so that no text or picture is encoded twice."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from mlcll.core.files import cache_dir

_FOLDER = "encodings-v1"
_KEYS_A_QUERY = 900  # SQLite's lowest limit is 999
_WAIT_SECONDS = 30  # for another process that is writing


def content_key(content: bytes) -> bytes:
    """What a text or a picture is filed under."""
    return hashlib.blake2b(content, digest_size=16).digest()


class VectorCache:
    """One encoder's vectors. A cache that is damaged or read-only is no fault: it just remembers nothing."""

    def __init__(self, identity: str) -> None:
        self._path = cache_dir() / _FOLDER / f"{content_key(identity.encode()).hex()}.sqlite"

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path, _WAIT_SECONDS)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            yield database

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those that it has, each as the bytes of a float32 vector."""
        found: dict[bytes, bytes] = {}
        with suppress(sqlite3.Error, OSError), self._opened() as database:
            for start in range(0, len(keys), _KEYS_A_QUERY):
                some = keys[start : start + _KEYS_A_QUERY]
                found.update(
                    database.execute(f"SELECT * FROM vectors WHERE key IN ({','.join('?' * len(some))})", some)
                )
        return found

    def put(self, vectors: Mapping[bytes, bytes]) -> None:
        """Saved at once, so that an interrupted run keeps what it did."""
        with suppress(sqlite3.Error, OSError), self._opened() as database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", vectors.items())
