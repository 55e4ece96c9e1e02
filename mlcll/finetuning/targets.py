"""From evidence of any kind to what the network is trained on: a probability and a weight for each cell.

The *teacher* is `auto` on the frozen encoder. A cell's target is the teacher's probability, updated by the evidence on
that cell. A cell with no evidence gets a sharpened form of the teacher's opinion, at a lower weight.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from mlcll.core.evidence import Evidence
from mlcll.finetuning.blend import blend, fit_blend
from mlcll.methods.auto.calibration import shift_to
from mlcll.methods.auto.constants import Normal
from mlcll.methods.auto.likelihood import certainty

_WEIGHT_WITHOUT_EVIDENCE = 0.5
_SHARPNESS = 1.5
# The teacher is never taken to be surer than this against a clear reply, since its mistakes are what tuning must mend.
_TEACHERS_ERROR = 0.05
_TEACHER_PRIOR = Normal(1.0, 0.25)
_GUESS_PRIOR = Normal(0.0, 1.0)


class Targets(NamedTuple):
    """Both arrays are (rows, K)."""

    probabilities: np.ndarray
    weights: np.ndarray


def _with_guesses(logits: np.ndarray, log_ratios: np.ndarray, evidence: Evidence) -> np.ndarray:
    """Add each row's own guesses, as far as people's evidence bears them out. `auto` learns only their general rule."""
    if not evidence.guesses:
        return logits
    terms = [logits]
    for guesses in evidence.guesses:
        cells = guesses.on_rows(np.arange(len(logits))).toarray()
        is_guessed = cells > 0
        terms += [(cells - 1) * is_guessed, (2 - cells) * is_guessed]  # a yes, and a no
    priors = [_TEACHER_PRIOR, *[_GUESS_PRIOR] * (len(terms) - 1)]
    return blend(terms, fit_blend(terms, priors, log_ratios))


def soft_targets(teacher_logits: np.ndarray, log_ratios: np.ndarray, evidence: Evidence) -> Targets:
    """Return the targets of some rows, from the teacher's (rows, K) logits and the evidence's log ratios."""
    logits = _with_guesses(teacher_logits, log_ratios, evidence)
    sharpened = _SHARPNESS * logits
    sharpened += shift_to(sharpened, float(expit(logits).sum(1).mean()))
    settled = certainty(log_ratios)
    error = _TEACHERS_ERROR * settled
    priors = error + (1 - 2 * error) * expit(settled * logits + (1 - settled) * sharpened)
    weights = _WEIGHT_WITHOUT_EVIDENCE + (1 - _WEIGHT_WITHOUT_EVIDENCE) * settled
    return Targets(expit(logit(priors) + log_ratios).astype(np.float32), weights.astype(np.float32))
