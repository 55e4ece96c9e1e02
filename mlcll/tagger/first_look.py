"""What `mlcll init` finds out about a table: its id, how its columns are read, and an encoder for its language."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.core.layout import aligned
from mlcll.features.cells import Cells
from mlcll.features.dates import are_dates
from mlcll.features.recipe import Recipe
from mlcll.features.text_encoder import TextEncoder, runtime_for
from mlcll.features.words import ENGLISH_FUNCTION_WORDS, split_words
from mlcll.tables.cells import is_missing, is_number
from mlcll.tagger.fitting import read_cells, read_training_data
from mlcll.tagger.options import FitOptions

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_LIKE_AN_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|number|no|nr|ref|reference)([\W_]|$))|[a-z]I[Dd]$|#")
_LONGEST_ID = 200
_SAMPLED_TEXTS = 2000
_WORDS_OF_A_SENTENCE = 6
_LEAST_ENGLISH_SHARE = 0.8


class FirstLook(NamedTuple):
    id: str | None
    encoder: str
    has_labels: bool
    summary: str


def _could_be_ids(values: Sequence[str], n_distinct_rows: int) -> bool:
    """Return whether every row has a value of its own, which is neither a measurement, a date nor a sentence."""
    distinct = set(values)
    if len(distinct) < n_distinct_rows or any(is_missing(value) or len(value) > _LONGEST_ID for value in distinct):
        return False
    sample = sorted(distinct)[:_SAMPLED_TEXTS]
    has_fractions = any(is_number(value) and re.search(r"[.,]\d*[1-9]", value) for value in sample)
    return not (has_fractions or any(len(value.split()) > 1 for value in sample) or are_dates(set(sample)))


def find_id(cells: Cells, taken: Sequence[str]) -> str | None:
    """Return the column that names each row, if there is one among those that are not `taken`."""
    sheet = cells.sheet
    aside = {column for name in taken if sheet.has(name) for column in sheet.columns(name)}
    n_distinct_rows = len(set(zip(*cells.by_column, strict=True)))
    ranked = []
    for position, (name, column) in enumerate(zip(sheet.names, cells.by_column, strict=True)):
        values = [cell.strip() for cell in column]
        if name and position not in aside and _could_be_ids(values, n_distinct_rows):
            is_named_so = bool(_LIKE_AN_ID.search(name))
            sample = values[:_SAMPLED_TEXTS]
            are_codes = all(re.search(r"\d", value) and not is_number(value) for value in sample)
            # Distinct whole numbers may also be amounts, but those seldom come first.
            if is_named_so or are_codes or (position == 0 and all(map(is_number, sample))):
                ranked.append((not is_named_so, position, name))
    return min(ranked)[2] if ranked and len(sheet.names) - len(aside) > 1 else None


def is_english(texts: Sequence[str]) -> bool:
    """Return whether nearly all of the texts are English. Short ones count only where no text is longer."""
    word_lists = [split_words(text.lower()) for text in texts[:: 1 + len(texts) // _SAMPLED_TEXTS] if text]
    sentences = [words for words in word_lists if len(words) >= _WORDS_OF_A_SENTENCE or not "".join(words).isascii()]
    # Dutch, Polish and others share a few of the words, so one alone is not enough in a long text.
    verdicts = [
        len(set(words).intersection(ENGLISH_FUNCTION_WORDS)) >= min(1 + len(words) // 15, 4)
        for words in sentences or word_lists
    ]
    return bool(verdicts and np.mean(verdicts) >= _LEAST_ENGLISH_SHARE)


def _suitable_encoder(texts: Sequence[str], options: FitOptions) -> tuple[str, str]:
    """Return an encoder for the texts, or an empty string if it cannot be run, and a sentence on that."""
    name, language = (
        (ENGLISH_ENCODER, "are English") if is_english(texts) else (MULTILINGUAL_ENCODER, "may not be English")
    )
    try:
        runtime, precision = runtime_for(name, options.encoder_runtime, options.encoder_precision)
        _ = TextEncoder(name, runtime=runtime, precision=precision, is_cached=False).fingerprint
    except MlcllError as error:
        return "", (
            f"Texts are read as words alone, which takes more answers, as {error}. "
            f"Once that is mended, add the line `encoder: {name}`."
        )
    return name, f"The texts {language}, so they also go through the encoder {name}."


def first_look(tables: Any, options: dict[str, Any], picks_encoder: bool) -> FirstLook:
    """Read the tables as `fit` would under these options, but without encoding them."""
    lines = []
    row_id = options.get("id")
    if not row_id:
        without_files = FitOptions(**{name: options[name] for name in options.keys() - {"answers", "feedback"}})
        cells, read = read_cells(tables, without_files)
        kinds = [name for kind in (read.number, read.category, read.text, read.image) for name in kind]
        row_id = find_id(cells, [*read.named_columns, *read.ignore, *map(str, read.guesses), *kinds])
    if not row_id:
        lines.append("No column names each row. `ask` needs one: add it to the table, and then the line `id: COLUMN`.")
    given = FitOptions(**dict[str, Any](options, id=row_id))
    unencoded = dataclasses.replace(
        given, encoder="", encoder_prompt=None, encoder_runtime=None, encoder_precision=None
    )
    data = read_training_data(tables, unencoded, may_be_empty=True)
    encoder = given.encoder
    if picks_encoder and data.frame.texts:
        encoder, remark = _suitable_encoder(max(data.frame.texts, key=lambda texts: sum(map(len, texts))), given)
        lines.append(remark)
    described = [*data.describe_columns(Recipe.fit(data.frame)), *(data.describe_evidence() if data.labels else ())]
    columns = aligned([("", *line) for line in described])
    return FirstLook(
        row_id, encoder, bool(data.labels), "\n".join([f"Read {data.frame.shape[0]} rows:", columns, *lines])
    )
