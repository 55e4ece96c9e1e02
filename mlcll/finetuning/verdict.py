"""What held-out evidence says of a trial: how much of the tuned network to use, and what it gains."""

import math
from dataclasses import dataclass

import numpy as np

from mlcll.core.evidence import Evidence
from mlcll.finetuning.blend import blend, fit_blend, log_likelihoods
from mlcll.methods.auto.constants import Normal
from mlcll.metrics.formulas import f1, set_totals

_NETWORK_PRIOR = Normal(0.8, 0.25)
_WORD_MODEL_PRIOR = Normal(0.2, 0.25)
_FROZEN_PRIOR = Normal(1.0, 0.25)
_SHIFT_PRIOR = Normal(0.0, 0.3)
_STANDARD_ERRORS_FOR_95 = 1.96
_FEWEST_ROWS_FOR_F1 = 30


@dataclass(frozen=True)
class Verdict:
    """The outcome of `fit --tune`. Print it for words.

    Attributes:
        is_used: Whether the tagger has the tuned encoder. If not, it is the one that a plain `fit` gives.
        gain: How much higher a held-out row's log-likelihood was with tuning, on average.
        low: The lower end of its 95% interval.
        high: The upper end.
        rows: The number of held-out rows behind it. It is 0 if there were too few to try.
        comparison: The same gain in everyday terms, where the evidence allows that.
    """

    is_used: bool
    gain: float
    low: float
    high: float
    rows: int
    network_weight: float = 0.0
    word_model_weight: float = 0.0
    shift: float = 0.0
    comparison: str = ""

    def __str__(self) -> str:
        measured = (
            f"the log-likelihood of {self.rows} held-out rows changed by {self.gain:+.2f} a row "
            f"(95% interval {self.low:+.2f} to {self.high:+.2f})"
        )
        if not self.is_used:
            return f"Fine-tuning showed no gain, so the encoder is left as it was: {measured}."
        share = min(self.network_weight / (self.network_weight + self.word_model_weight), 1)
        return (
            f"Fine-tuning paid: {measured}.{self.comparison}\n"
            f"The tuned network has {share:.0%} of the weight, and a model of the words has the rest."
        )


def judge(
    frozen: np.ndarray, network: np.ndarray, word_model: np.ndarray, log_ratios: np.ndarray, units: np.ndarray
) -> Verdict:
    """Compare `auto` on the frozen encoder with the best blend of the network and the word model.

    The first four arguments are (held-out rows, K), and `units` is equal for rows that are copies. Both sides are
    calibrated on these rows, so that tuning cannot win by calibration alone.
    """
    tuned_terms = network, word_model, 1.0
    coefficients = fit_blend(tuned_terms, (_NETWORK_PRIOR, _WORD_MODEL_PRIOR, _SHIFT_PRIOR), log_ratios, frozen)
    calibration = fit_blend((frozen, 1.0), (_FROZEN_PRIOR, _SHIFT_PRIOR), log_ratios, frozen)
    with_tuning = log_likelihoods(blend(tuned_terms, coefficients), log_ratios)
    without = log_likelihoods(blend((frozen, 1.0), calibration), log_ratios)
    _, members, sizes = np.unique(units, return_inverse=True, return_counts=True)
    gains = np.bincount(members, (with_tuning - without).sum(1)) / sizes
    gain = float(gains.mean())
    standard_error = float(gains.std(ddof=1)) / math.sqrt(len(gains))
    margin = _STANDARD_ERRORS_FOR_95 * standard_error
    # Any gain is enough, since the final network trains for longer than the trial, and on more evidence.
    is_used = bool(gain > 0 and coefficients[0] > 0)
    return Verdict(is_used, gain, gain - margin, gain + margin, len(units), *coefficients.tolist())


def compare_sets(before: np.ndarray, after: np.ndarray, held_out: Evidence) -> str:
    """Return a sentence on how two models' (n, K) predicted sets fare on the held-out audited rows or answers."""
    if np.count_nonzero(audited := held_out.audited) >= _FEWEST_ROWS_FOR_F1:
        truth = held_out.audit[audited].toarray()
        offered = held_out.offered(audited)
        old, new = (f1(*set_totals(sets[audited] & offered, truth).sum(1)) for sets in (before, after))
        return f" On the {len(truth)} that are audited, micro-F1 went from {old:.3f} to {new:.3f}."
    yes, no = held_out.answer_counts()
    if not (n_answers := yes.sum() + no.sum()):
        return ""
    old, new = (yes.multiply(~sets).sum() + no.multiply(sets).sum() for sets in (before, after))
    return f" Of their {n_answers:.0f} answers, the model went from getting {old:.0f} wrong to {new:.0f}."
