"""Encodings kept on disk, so that no text or picture is encoded twice."""

import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress

from mlcll.core import cache

_FOLDER = "encodings-v2"
_KEYS_A_QUERY = 900  # SQLite's lowest limit is 999
_WAIT_SECONDS = 30  # for another process that is writing
_TABLE = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, checksum INTEGER)"
_BYTES_USED = (
    "SELECT page_size * (page_count - freelist_count) FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
)
_DROP_OLDER_HALF = "DELETE FROM vectors WHERE 2 * rowid <= (SELECT min(rowid) + max(rowid) FROM vectors)"


def content_key(content: bytes) -> bytes:
    """Return the key under which a text or a picture is cached."""
    return hashlib.blake2b(content, digest_size=16).digest()


class VectorCache:
    """One encoder's vectors. A damaged cache is started afresh, and a read-only one just remembers nothing."""

    def __init__(self, identity: str) -> None:
        self._path = cache.cache_dir() / _FOLDER / f"{content_key(identity.encode()).hex()}.sqlite"

    def _use(self, action: Callable[[sqlite3.Connection], None]) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                with closing(sqlite3.connect(self._path, _WAIT_SECONDS)) as database, database:
                    database.execute(_TABLE)
                    action(database)
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
                if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                    self._path.unlink()
        cache.trim(cache.cache_dir().glob("encodings-*/*.sqlite"), self._path)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the cached vectors among these keys, each as the bytes of a float32 array."""
        vectors: dict[bytes, bytes] = {}

        def look_up(database: sqlite3.Connection) -> None:
            for start in range(0, len(keys), _KEYS_A_QUERY):
                batch = keys[start : start + _KEYS_A_QUERY]
                query = f"SELECT * FROM vectors WHERE key IN ({','.join('?' * len(batch))})"
                for key, vector, checksum in database.execute(query, batch):
                    if isinstance(key, bytes) and isinstance(vector, bytes) and zlib.crc32(key + vector) == checksum:
                        vectors[key] = vector

        self._use(look_up)
        return vectors

    def put(self, vectors: Mapping[bytes, bytes]) -> None:
        """Save the vectors at once, so that an interrupted run keeps what it has encoded."""

        def add(database: sqlite3.Connection) -> None:
            if database.execute(_BYTES_USED).fetchone()[0] > cache.MOST_BYTES:
                database.execute(_DROP_OLDER_HALF)
            rows = ((key, vector, zlib.crc32(key + vector)) for key, vector in vectors.items())
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)

        self._use(add)
