"""Plain-text tables."""

from collections.abc import Sequence

_EXCERPT = 100


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Return the rows as lines of text, with their columns padded to line up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def excerpt(text: str) -> str:
    """Return the start of a user's text as one line that is safe to print."""
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    return line if len(line) <= _EXCERPT else line[: _EXCERPT - 3] + "..."
