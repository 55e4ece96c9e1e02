"""What a loss is given beside the logits: a mask of marks, a mask of named labels, or the answers."""

from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Evidence


def kind_taken(loss: Any) -> str:
    """ "marks", "answers" or "named"."""
    own = getattr(loss, "func", loss)
    return next((kind for kind in ("answers", "named") if getattr(own, f"takes_{kind}", False)), "marks")


def is_built_in(loss: Any) -> bool:
    return type(loss).__module__.startswith("mlcll.losses.")


def kind_held(evidence: Evidence) -> str:
    """A gradient method takes one kind and never two, so the evidence tells which."""
    return "marks" if evidence.marks.nnz else "named" if evidence.named.nnz else "answers"


def answer_shares(evidence: Evidence) -> sparse.csr_array:
    """`Evidence.answer_matrix`, kept sparse: it stores the answered cells, zeros included."""
    yes, no = evidence.answer_counts()
    both = sparse.csr_array(yes + 1j * no)  # one sum, so that the two counts line up
    shares = (both.data.real / (both.data.real + both.data.imag)).astype(np.float32)
    return sparse.csr_array((shares, both.indices, both.indptr), shape=both.shape)


def sparse_targets(evidence: Evidence, kind: str) -> sparse.csr_array:
    return answer_shares(evidence) if kind == "answers" else getattr(evidence, kind)


def dense_targets(evidence: Evidence) -> np.ndarray:
    """(n, K)."""
    kind = kind_held(evidence)
    return (
        evidence.answer_matrix()
        if kind == "answers"
        else evidence.mask
        if kind == "marks"
        else evidence.named.toarray()
    )
