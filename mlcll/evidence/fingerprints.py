"""Short hashes of what a person saw of a row, which show later whether its id still means that row.

They are part of the log's format.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set

from mlcll.tables.cells import name_key, read_any_number

_WHOLE = "y"  # starts the hash of a whole cell
_BEGINNING = "x"  # starts the hash of a cell's first letters, which logs had before version 3
_SHEET_CHARACTERS = 32_000  # a sheet cuts its cells there
_FIRST_LETTERS = 200
_ENOUGH_PLAIN = 12
# Accented Latin letters, and what a wrong encoding makes of them.
_UNSTABLE = re.compile(r"[\W_\x80-\u036f\u03bc\u1e00-\u1eff]")
_FEWEST_ROWS = 3


def _letters(cell: str, kind: str) -> str:
    """Return the letters of a cell that survive being saved again, in any program or encoding."""
    key = name_key(cell[: _SHEET_CHARACTERS if kind == _WHOLE else 10 * _FIRST_LETTERS])
    plain = _UNSTABLE.sub("", key) if kind == _WHOLE else re.sub(r"[^a-z0-9]", "", key)
    kept = plain if len(plain) >= _ENOUGH_PLAIN else re.sub(r"[\W_]", "", key)
    return kept if kind == _WHOLE else kept[:_FIRST_LETTERS]


def _hash(cell: str, kind: str) -> str:
    number = read_any_number(cell) if len(cell) < 30 else None
    content = _letters(cell, kind) if number is None else f"{number:.4g}"
    return kind + hashlib.blake2b(content.encode(errors="replace"), digest_size=3).hexdigest()


def fingerprint(cells: Iterable[str]) -> str:
    """Return a short hash of each cell, joined by spaces."""
    return " ".join(_hash(cell, _WHOLE) for cell in cells)


def shared_hashes(by_id: Mapping[str, str]) -> set[str]:
    """Return the hashes that most rows have, such as a disclaimer's. They cannot tell one row from another."""
    counts = Counter(cell_hash for hashes in by_id.values() for cell_hash in set(hashes.split()))
    return {cell_hash for cell_hash, count in counts.items() if count >= _FEWEST_ROWS and 2 * count > len(by_id)}


def still_fits(earlier: str, cells: Iterable[str], shared: Set[str] = frozenset()) -> bool:
    """Return whether at least half of the cells behind a fingerprint are among `cells`.

    Half is enough, so that columns may come and go.
    """
    missing = set(earlier.split()) - shared or set(earlier.split())
    allowed = len(missing) // 2
    kind = _BEGINNING if earlier.startswith(_BEGINNING) else _WHOLE
    for cell in cells:
        if len(missing) <= allowed:
            break
        missing.discard(_hash(cell, kind))
    return len(missing) <= allowed
