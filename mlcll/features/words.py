"""Words and character n-grams in any script. What these functions return is part of the model format."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np
import regex
from scipy import sparse

_IDEOGRAPH = r"\p{Han}"
_KANA = r"[\p{Hiragana}\p{Katakana}\u30fc]"
# Alphabets written with no spaces between words.
_UNSPACED = r"[[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]&&[\p{L}\p{M}]]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_IDEOGRAPH}{_KANA}{_UNSPACED}]]"
# Vowel signs and accents stay in the word, as do the joiners of Persian and the Indic scripts.
_SPACED_WORD = rf"{_LETTER}[{_LETTER}\p{{M}}\u200c\u200d]*"
_SYMBOL = r"[\p{So}\p{Sc}]"  # emoji and currency signs

_WORD = regex.compile(rf"{_SPACED_WORD}|{_IDEOGRAPH}|{_KANA}+|{_UNSPACED}+|{_SYMBOL}", regex.V1)
_RUN = regex.compile(rf"({_SPACED_WORD})|([{_IDEOGRAPH}{_KANA}]+)|({_UNSPACED}+)", regex.V1)
# Where no spaces show the words, a stretch of about a word's length stands for one.
_WORD_SIZED = regex.compile(
    rf"{_SPACED_WORD}|{_IDEOGRAPH}{{1,2}}|{_KANA}{{1,4}}|(?:{_UNSPACED}\p{{M}}*){{1,4}}|{_SYMBOL}", regex.V1
)
_IDEOGRAPHIC_SIZES = (2,)
_UNSPACED_SIZES = (2, 3, 4)
# A longer run of letters is a key, a hash or an attachment.
_LONGEST_WORD = 40


def split_words(text: str) -> list[str]:
    """Return the text's words in order, in lower case. Each Chinese character is one word."""
    return _WORD.findall(text.casefold())


# Nearly every English sentence has one of these, and they are rare in other languages.
ENGLISH_FUNCTION_WORDS = split_words(
    "the and to for with from that this it you your my our they their she his are were be been has have can could "
    "would should does did not what when how why which there about at by or but if"
)


def character_ngrams(text: str, sizes: Sequence[int]) -> list[str]:
    """Return the n-grams within words, with a space at each end of a word. `sizes` is for scripts with spaces."""
    grams = []
    for word, ideographs, unspaced in _RUN.findall(text.casefold()):
        if word:
            run = f" {word} "
            run_sizes = sizes if len(word) <= _LONGEST_WORD else ()
        else:
            run = ideographs or unspaced
            run_sizes = _IDEOGRAPHIC_SIZES if ideographs else _UNSPACED_SIZES
        grams += [run[start : start + size] for size in run_sizes for start in range(len(run) - size + 1)]
    return grams


def words_in(text: str) -> list[str]:
    """Return the words that an explanation can name, with repeats. Unspaced scripts are cut into word-sized parts."""
    return [word.casefold() for word in _WORD_SIZED.findall(text)]


def without_word(text: str, word: str) -> str:
    """Return the text without any occurrence of one of its `words_in`."""
    return " ".join(_WORD_SIZED.sub(lambda match: " " if match[0].casefold() == word else match[0], text).split())


def count_tokens(texts: Sequence[str] | np.ndarray) -> tuple[sparse.csr_array, list[str]]:
    """Return (n, T) counts of the T distinct tokens between spaces, and those tokens, to be analysed once each."""
    # One split of the whole is far quicker than a list for each text.
    tokens = " ".join(texts).split(" ") if len(texts) else []
    position: dict[str, int] = defaultdict(count().__next__)
    ends = np.cumsum([0, *(text.count(" ") + 1 for text in texts)], dtype=np.int32)
    columns = np.fromiter(map(position.__getitem__, tokens), np.int32, len(tokens))
    parts = np.ones(len(columns), np.float32), columns, ends
    return sparse.csr_array(parts, shape=(len(texts), len(position))), list(position)
