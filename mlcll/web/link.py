"""The link to a log's page. It stays the same over restarts, so that a tab left open goes on."""

import hashlib
import json
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mlcll.core.cache import cache_dir

_FORMAT = "mlcll-link"
_VERSION = 1


def log_key(log: Path) -> str:
    return hashlib.sha256(bytes(log.resolve())).hexdigest()[:16]


def _file(log: Path) -> Path:
    """Return where the link is kept: not beside the log, whose folder may be shared or under version control."""
    return cache_dir() / "links" / f"{log_key(log)}.json"


class Link(NamedTuple):
    secret: str
    port: int | None = None

    @classmethod
    def of(cls, log: Path) -> "Link":
        """Return the link that was kept, if nobody else could have read or written it, or else a new one."""
        with suppress(OSError, ValueError, KeyError, TypeError), open(_file(log), encoding="utf-8") as file:
            status = os.fstat(file.fileno())
            kept = json.load(file)
            if not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o077):
                return cls(str(kept["secret"]), int(kept["port"]))
        return cls(secrets.token_hex(16))

    def keep(self, log: Path) -> None:
        """Save the link in a file that only this user can read."""
        path = _file(log)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            json.dump({"format": _FORMAT, "version": _VERSION} | self._asdict(), file)
