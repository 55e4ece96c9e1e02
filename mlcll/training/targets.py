"""What a loss is given beside the logits: a mask of marks, or the answers."""

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Evidence


def answer_shares(evidence: Evidence) -> sparse.csr_array:
    """`Evidence.answer_matrix`, kept sparse: it stores the answered cells, zeros included."""
    yes, no = evidence.answer_counts()
    both = sparse.csr_array(yes + 1j * no)  # one sum, so that the two counts line up
    shares = (both.data.real / (both.data.real + both.data.imag)).astype(np.float32)
    return sparse.csr_array((shares, both.indices, both.indptr), shape=both.shape)


def dense_targets(evidence: Evidence) -> np.ndarray:
    """(n, K). A gradient method takes marks or answers and never both, so the evidence tells which."""
    return evidence.mask if evidence.marks.nnz else evidence.answer_matrix()
