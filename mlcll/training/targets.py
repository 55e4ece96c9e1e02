"""What a loss is given beside the logits: a mask of marks, a mask of named labels, or the answers."""

from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Evidence


def kind_taken(loss: Any) -> str:
    """Return the kind of evidence that the loss takes: "marks", "answers" or "named" labels."""
    unwrapped = getattr(loss, "func", loss)  # a loss with settings may be a functools.partial
    if getattr(unwrapped, "takes_answers", False):
        return "answers"
    return "named" if getattr(unwrapped, "takes_named", False) else "marks"


def is_built_in(loss: Any) -> bool:
    return type(loss).__module__.startswith("mlcll.losses.")


def kind_held(evidence: Evidence) -> str:
    """Return the kind of evidence that this is. A gradient method is never given two kinds."""
    if evidence.marks.nnz:
        return "marks"
    return "named" if evidence.named.nnz else "answers"


def answer_shares(evidence: Evidence) -> sparse.csr_array:
    """Return the share of yeses in each answered cell, zeros included: a sparse form of `Evidence.answer_matrix`."""
    yes, no = evidence.answer_counts()
    both = sparse.csr_array(yes + 1j * no)  # one sum, so that the two counts line up
    shares = (both.data.real / (both.data.real + both.data.imag)).astype(np.float32)
    return sparse.csr_array((shares, both.indices, both.indptr), shape=both.shape)


def sparse_targets(evidence: Evidence, kind: str) -> sparse.csr_array:
    return answer_shares(evidence) if kind == "answers" else getattr(evidence, kind)


def dense_targets(evidence: Evidence) -> np.ndarray:
    """Return the evidence as the (n, K) array that a loss takes."""
    kind = kind_held(evidence)
    if kind == "answers":
        return evidence.answer_matrix()
    return evidence.mask if kind == "marks" else evidence.named.toarray()
