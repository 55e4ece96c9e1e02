"""How long fine-tuning trains, how long that takes, and when it is worth suggesting."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlcll.core.evidence import Evidence
from mlcll.core.threads import usable_cores

TUNED_LAYERS = 4  # the top ones
MOST_TOKENS_A_WINDOW = 256
MOST_WINDOWS = 4  # of one text, in training
BATCH_SIZE = 16

_EPOCHS_BY_ROOT_OF_ROWS = 330  # so the number of steps grows with the square root of the number of rows
_EPOCHS_RANGE = 3, 16
_HIGHEST_LEARNING_RATE = 3e-4
_LOWEST_LEARNING_RATE = 5e-5
_MOST_ROWS_AT_THE_HIGHEST = 2000
_WIDEST_AT_THE_HIGHEST = 384
_TRIAL_SHARE = 0.65  # of the epochs

# With less than this, tuning gained nothing that held-out evidence could show.
_ROWS_THAT_PAY = 250
_ANSWERS_THAT_PAY = 3000

_CHARACTERS_A_TOKEN = 4.3
_SPECIAL_TOKENS = 2
_OPERATIONS_A_WEIGHT = 6  # for one token, forward and backward
_WEIGHTS_A_SQUARED_WIDTH = 12  # in one transformer layer
_OPERATIONS_A_SECOND = 5e10  # of one core with AVX2, everything else in a step included
_SCALING_WITH_CORES = 0.7  # a power: batches this small keep few cores busy
_MOST_USEFUL_CORES = 8


class Epochs(NamedTuple):
    """The trial trains without the held-out rows. If it pays, training goes on with all rows."""

    trial: int
    final: int

    @classmethod
    def for_rows(cls, n_rows: int) -> "Epochs":
        total = round(float(np.clip(_EPOCHS_BY_ROOT_OF_ROWS / math.sqrt(n_rows), *_EPOCHS_RANGE)))
        trial = round(_TRIAL_SHARE * total)
        return cls(trial, total - trial)


def learning_rate(n_rows: int, width: int) -> float:
    """Return the encoder's peak learning rate. Many steps at a high one learn the labels' noise by heart."""
    by_rows = max(_HIGHEST_LEARNING_RATE * min(_MOST_ROWS_AT_THE_HIGHEST / n_rows, 1), _LOWEST_LEARNING_RATE)
    return by_rows * min(_WIDEST_AT_THE_HIGHEST / width, 1)


def is_likely_to_pay(evidence: Evidence) -> bool:
    """Return whether there are enough answers, audited rows and feedback for tuning to be worth its time."""
    yes, no = evidence.answer_counts()
    has_feedback = evidence.final_sets()[1]
    answers = np.where(has_feedback, evidence.shape[1], np.diff((yes + no).indptr))
    return bool(np.count_nonzero(answers) >= _ROWS_THAT_PAY and answers.sum() >= _ANSWERS_THAT_PAY)


def expected_seconds(columns: Sequence[np.ndarray], width: int) -> float:
    """Return roughly how long this machine's CPU takes to tune an encoder of this width on these columns of texts."""
    characters = np.array([list(map(len, texts)) for texts in columns])
    tokens = (characters / _CHARACTERS_A_TOKEN + _SPECIAL_TOKENS).clip(max=MOST_WINDOWS * MOST_TOKENS_A_WINDOW).sum()
    weights = TUNED_LAYERS * _WEIGHTS_A_SQUARED_WIDTH * width**2
    operations = sum(Epochs.for_rows(characters.shape[1])) * tokens * weights * _OPERATIONS_A_WEIGHT
    return float(operations / _OPERATIONS_A_SECOND / min(usable_cores(), _MOST_USEFUL_CORES) ** _SCALING_WITH_CORES)
