"""Scoring a text that has no known word, such as one in another language, by its embedding.

That it lacks a label's words says nothing then, but the model would take it as a sign against every label.
"""

import dataclasses

import numpy as np
from scipy.special import expit

from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import as_matrix
from mlcll.methods.auto.calibration import shift_to
from mlcll.methods.auto.scorer import AutoScorer

_SAMPLE_ROWS = 500


def for_other_languages(scorer: AutoScorer, table: EvidenceTable) -> AutoScorer:
    """Return the scorer with a shift that gives the training rows as many labels without their words as with them."""
    if not {"words", "embedding"} <= {kind for kind, _, _ in table.blocks}:
        return scorer
    kinds = np.repeat([kind for kind, _, _ in table.blocks], [stop - start for _, start, stop in table.blocks])
    sample = table.features[:: -(-table.features.shape[0] // _SAMPLE_ROWS)]
    separate = dataclasses.replace(scorer, joint=None)  # the shift comes before the structure
    wordless = separate.scores(as_matrix(sample * ~np.isin(kinds, ("words", "ngrams"))))
    shift = shift_to(wordless, float(expit(separate.scores(sample)).sum(1).mean()))
    return dataclasses.replace(scorer, word_columns=kinds == "words", wordless_shift=shift)
