"""A message's own words, without the earlier mail that it quotes and without its signature."""

import re
from itertools import dropwhile, takewhile

from mlcll.features.words import words_in

# A quick test that keeps nearly all texts which are not mail away from quotequail.
_MAY_QUOTE = re.compile(r"^(?:>|--|___|\*?\w[\w ]{0,12}:)|:\s?$", re.MULTILINE)
# quotequail takes quadratic time in the number of lines and in their length, so both are capped.
_SEARCHED_LINES = 60
_SEARCHED_CHARACTERS = 200
_SIGNATURE_LINE = "--"  # RFC 3676 has a space after it, which most exports strip
_LONGEST_SIGNATURE = 10  # lines
_FEWEST_OWN_WORDS = 3  # with fewer, as in "see below", the quoted mail is the message


def _unquoted_lines(lines: list[str]) -> list[str]:
    import quotequail

    mail = quotequail.unwrap("\n".join(line[:_SEARCHED_CHARACTERS] for line in lines[:_SEARCHED_LINES]))
    if not mail or (mail["type"] == "forward" and "from" not in mail):  # a form's fields can look like headers
        return lines
    n_above = len(mail.get("text_top", "").splitlines())
    if "text_bottom" not in mail:
        return lines[:n_above]
    # Some people reply between the quoted lines, or below them.
    from_first_quoted = dropwhile(lambda line: not line.startswith(">"), lines[n_above:])
    return lines[:n_above] + [line for line in from_first_quoted if not line.startswith(">")]


def _unsigned_lines(lines: list[str]) -> list[str]:
    message = list(takewhile(lambda line: line.strip() != _SIGNATURE_LINE, lines))
    return message if sum(map(bool, lines[len(message) :])) <= _LONGEST_SIGNATURE else lines


def own_words(text: str) -> str | None:
    """Return the text without quoted mail and signature, or None if there is nothing to leave out."""
    if "\n" not in text or not _MAY_QUOTE.search(text):
        return None
    lines = text.strip().splitlines()
    kept = _unquoted_lines(lines)
    if not kept and "" in lines:  # it starts with the headers of this very message
        start = lines.index("") + 1
        kept = lines[:start] + _unquoted_lines(lines[start:])
    kept = _unsigned_lines(kept)
    message = "\n".join(kept)
    if len(kept) == len(lines) or len(words_in(message)) < _FEWEST_OWN_WORDS:
        return None
    return message
