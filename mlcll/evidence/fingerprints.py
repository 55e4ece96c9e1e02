"""Short hashes of what a person saw of a row, which show later whether its id still means that row.

They are part of the log's format.
"""

import hashlib
import re
from collections.abc import Iterable

from mlcll.tables.cells import name_key, read_number

_FIRST_CHARACTERS, _ENOUGH_PLAIN = 200, 12


def _hash(cell: str) -> str:
    """Of what saving it again, in any program or encoding, leaves alone."""
    number = next((own for sign in ".," if len(cell) < 30 and (own := read_number(cell, sign)) is not None), None)
    key = name_key(cell[: 10 * _FIRST_CHARACTERS])
    plain = re.sub(r"[^a-z0-9]", "", key)
    kept = plain if len(plain) >= _ENOUGH_PLAIN else re.sub(r"[\W_]", "", key)
    content = kept[:_FIRST_CHARACTERS] if number is None else f"{number:.4g}"
    return "x" + hashlib.blake2b(content.encode(errors="replace"), digest_size=3).hexdigest()


def fingerprint(cells: Iterable[str]) -> str:
    return " ".join(map(_hash, cells))


def still_fits(earlier: str, cells: Iterable[str]) -> bool:
    """Whether half of the cells behind a fingerprint are among these, so that columns may come and go."""
    missing, allowed = set(hashes := earlier.split()), len(set(hashes)) // 2
    for cell in cells:
        if len(missing) <= allowed:
            break
        missing.discard(_hash(cell))
    return len(missing) <= allowed
