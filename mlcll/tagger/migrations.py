"""Upgrading old stored formats as they are loaded, so that no other class has to know of them.

A stored object is a *part*: `{"type": tag, "fields": {...}}`, as `core.storable.flatten` writes it, with its arrays
kept apart under their names. A migration changes one part, and the arrays if need be, in place. To change a class's
fields, write a migration and list it under the class's tag in `_MIGRATIONS`, at the last released version. Behaviour
that today's classes cannot express goes to `old_parts.py`.

A migration must leave alone a part that is up to date already, because one version of a fold's weights was written by
two releases.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from mlcll.core.storable import restore
from mlcll.methods.auto.similarity import Similarity
from mlcll.tables.cells import category_key, name_key
from mlcll.tagger.old_parts import FirstWindowEmbeddingStep, Version2DescribedScorer

Part = dict[str, Any]
Arrays = dict[str, np.ndarray]
Migration = Callable[[Part, Arrays], None]


def _add_fields(**values: Any) -> Migration:
    """Return a migration that gives a part these fields, where it lacks them."""

    def add(part: Part, arrays: Arrays) -> None:
        part["fields"] = values | part["fields"]

    return add


def _rename_fields(**new_names: str) -> Migration:
    """Return a migration that renames a part's fields, from each keyword to its value."""

    def rename(part: Part, arrays: Arrays) -> None:
        part["fields"] = {new_names.get(name, name): value for name, value in part["fields"].items()}

    return rename


def _rename_similarity(part: Part, arrays: Arrays) -> None:
    part["type"] = Similarity.tag


def _fill_hamming_threshold(part: Part, arrays: Arrays) -> None:
    """Before version 3 there was one threshold, which aimed at the Hamming loss."""
    if part["fields"].get("hamming_threshold") is None:
        part["fields"]["hamming_threshold"] = part["fields"]["threshold"]


def _drop_unused_scorer_fields(part: Part, arrays: Arrays) -> None:
    """Drop the priors, which scoring never read. A model with version 2's `likeness_weights` gets a class for them."""
    part["fields"].pop("priors", None)
    weights = part["fields"].pop("likeness_weights", None)
    if weights is not None:
        part["type"] = Version2DescribedScorer.tag
        part["fields"]["description_weights"] = weights


def _drop_reads_whole(part: Part, arrays: Arrays) -> None:
    part["fields"].pop("reads_whole", None)


def _choose_embedding_class(part: Part, arrays: Arrays) -> None:
    """Replace the flag `reads_whole` by the class that behaves as the flag says."""
    if not part["fields"].pop("reads_whole", True):
        part["type"] = FirstWindowEmbeddingStep.tag


def _respell_categories(part: Part, arrays: Arrays) -> None:
    """Spell each category as cells are read today. Version 1 kept a workbook's dates with their midnight.

    Versions 2 and 3 hold such terms too, if a model of version 1 was saved again.
    """
    terms = part["fields"]["terms"]
    # The terms are name keys already. Taking the key of "wait.." again would drop another of its full stops.
    place_of_key = {category_key(term): place for place, term in enumerate(terms) if name_key(term) == term}
    for key in place_of_key.keys() - set(terms):
        terms[place_of_key[key]] = key


def _guess_promised_precision(part: Part, arrays: Arrays) -> None:
    """Tell from the thresholds what they were picked for: only those for the best F1 differ between labels."""
    thresholds = restore(part["fields"]["thresholds"], arrays)
    keeps_precision = thresholds is not None and len(np.unique(thresholds)) == 1
    # The number itself was not stored, so messages show the flag's placeholder.
    part["fields"].setdefault("promised_precision", "P" if keeps_precision else "")


_add_encoder_settings = _add_fields(
    reads_whole=False, prompt=None, runtime="torch", precision="float32", fitted_with=[]
)

# By version, and then by tag: the migrations that take a part from that version to the next, in order.
_MIGRATIONS: dict[int, dict[str, list[Migration]]] = {
    1: {
        "tagger": [_add_fields(thresholds=None)],
        # Only the encoder's name was stored.
        "embedding": [_add_fields(width=0, revision="", fingerprint=None, centre=None, least_likeness=0.0)],
    },
    2: {
        "tagger": [_add_fields(seen=None)],
        "embedding": [_add_encoder_settings],
        "image": [_add_encoder_settings],
    },
    3: {
        "tagger": [_add_fields(earlier_names=[]), _guess_promised_precision],
        # Every sentence of a text was read, and quoted mail too.
        "recipe": [_add_fields(focuses=[], length_limits=[], unquoted=[])],
        "category": [_respell_categories],
        "embedding": [_choose_embedding_class],
        "image": [_drop_reads_whole],
        "seen": [_add_fields(nearly=None)],
        "auto": [
            _add_fields(set_rule="hamming"),
            _rename_fields(found="remarks", likenesses="similarities", first_share="first_label_share"),
            _fill_hamming_threshold,
            _drop_unused_scorer_fields,
        ],
        "auto_exact": [_rename_fields(own="learned"), _fill_hamming_threshold],
        "auto_likeness": [_rename_similarity],
    },
}

# For each version of a fold's weights, the oldest version of the model file whose parts it can hold.
_MODEL_VERSION_OF_FOLD = {1: 2, 2: 4}

# The files that mlcll, sentence-transformers and transformers wrote into an export of version 1.
_FILES_OF_EXPORT_VERSION_1 = re.compile(
    r"tagger\.mlcll|export\.json|encoder\d*/(\d+_\w+/)?(encoder\.(onnx|json)|model\.safetensors|modules\.json"
    r"|(\w+_)?config(_\w+)?\.json|tokenizer\.json|special_tokens_map\.json|vocab\.(txt|json)|merges\.txt"
    r"|added_tokens\.json|(sentencepiece\.bpe|spiece)\.model)"
)


def _parts_in(value: Any) -> Iterator[Part]:
    """Yield every part of a flattened value, each after the parts that it holds."""
    if isinstance(value, list):
        for element in value:
            if isinstance(element, list | dict):  # a vocabulary holds many thousands of plain strings
                yield from _parts_in(element)
    elif isinstance(value, dict) and "type" in value:
        yield from _parts_in(list(value["fields"].values()))
        yield value


def upgrade_model(flattened: Part, arrays: Arrays, version: int) -> None:
    """Bring the contents of a model file of this version up to date, in place."""
    for old_version, migrations_by_tag in _MIGRATIONS.items():
        if old_version >= version:
            for part in _parts_in(flattened):
                for migration in migrations_by_tag.get(part["type"], []):
                    migration(part, arrays)


def restore_fold(document: dict[str, Any], stored_arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the model that a fold's weights of any version hold."""
    arrays = dict(stored_arrays)
    upgrade_model(document["model"], arrays, _MODEL_VERSION_OF_FOLD[document["version"]])
    return restore(document["model"], arrays)


def upgrade_export_marker(marker: dict[str, Any], present_files: Set[str]) -> None:
    """Bring an export's marker up to date, in place. Version 1 listed no files, so they are told by their names."""
    if marker["version"] == 1:
        marker["files"] = [name for name in present_files if _FILES_OF_EXPORT_VERSION_1.fullmatch(name)]
