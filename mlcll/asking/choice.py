"""The query strategy: which questions would teach the model most.

A question's *utility* is its expected variance reduction: the posterior variance that its answer would remove from
the label's other rows, each weighted by how near it lies to the decision boundary. A batch is built greedily, so
picking a question lowers the utility of rows like it.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mlcll.core.structure import NONE, Structure
from mlcll.methods.auto.expectation_propagation import NoisyCovariance
from mlcll.methods.auto.prepared import PreparedAuto

RUN = 6  # consecutive single questions about one label

# Sizes for each label, which bound the cost of its covariance matrix.
_CANDIDATES = 80  # rows that may be asked about
_TARGETS = 200  # rows whose variance is to be reduced, which stand for the table
_MOST_ANSWERED = 200  # answered rows on which the covariance is conditioned

# The prior variances of a label's probits.
_FUNCTION_VARIANCE = 3.0  # of the part that depends on the features
_LEVEL_VARIANCE = 0.8  # of an offset that all rows share
_STEEPNESS_VARIANCE = 0.8  # of a factor that all rows share, as the model may be over- or underconfident

# At 0, a label gets questions in proportion to its uncertain rows. At 1, all labels get equally many.
_RARE_LABEL_BOOST = 0.2
_BOUNDARY = -0.4  # roughly the probit above which a label is predicted
_LEAST_PROBABILITY = 1e-6  # probabilities are kept this far from 0 and 1

# Screens of several labels are chosen in rounds, each from a shortlist of rows.
_SCREENS_PER_ROUND = 30
_SHORTLISTED_ROWS = 240
_SPARE_LABELS = 3  # labels that are considered on a row, beyond those that its screen shows
_ROW_POWER = 2.0  # how strongly the shortlist favours uncertain rows
_FREQUENCY_POWER = 0.25  # how strongly it favours common labels
# The share of screens that show a random row falls from 0.7 at 300 answers to 0.3 at 700.
_RANDOM_SHARE = (300, 700), (0.7, 0.3)


class Item(NamedTuple):
    """A question, by the numbers of its row and label. A spot check was drawn with the probability 1 / `one_in`."""

    row: int
    label: int
    one_in: int = 0

    @property
    def cell(self) -> tuple[int, int]:
        return self.row, self.label


Screen = list[Item]  # questions about one row, in the labels' order


def _fisher_information(probits: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the Fisher information that an answer holds about its probit."""
    return np.exp(-(probits**2)) / (2 * math.pi * probabilities * (1 - probabilities))


def draw_distinct(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw up to `count` indices without replacement, each in proportion to the weights of those that are left."""
    possible = np.flatnonzero(weights)
    keys = rng.standard_exponential(len(possible)) / weights[possible]
    first = np.argpartition(keys, count)[:count] if count < len(keys) else np.arange(len(keys))
    return possible[first[np.argsort(keys[first])]]


def _uncertainty(probabilities: np.ndarray) -> np.ndarray:
    """Return 1 on the decision boundary, and less the farther a probability lies from it."""
    probits = ndtri(probabilities.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    return np.exp(-((probits - _BOUNDARY) ** 2) / 2)


class _CandidatePool:
    """The rows that might be asked about one label.

    Attributes:
        rows: The candidates.
        utility: Each candidate's expected variance reduction, or -1 once it has been picked.
    """

    def __init__(
        self,
        auto: PreparedAuto,
        probabilities: np.ndarray,
        rows: np.ndarray,
        is_answered: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.rows = rows
        uncertainty = _uncertainty(probabilities)
        probabilities = probabilities.astype(np.float64).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        probits = ndtri(probabilities)

        # Targets are sampled by their uncertainty, and weighted by the inverse of their probability of being sampled.
        inclusion = np.minimum(1, uncertainty * _TARGETS / uncertainty.sum())
        targets = np.flatnonzero(rng.random(len(probabilities)) < inclusion)
        target_weights = (uncertainty / inclusion)[targets] / uncertainty.sum() ** _RARE_LABEL_BOOST
        answered = np.flatnonzero(is_answered)
        answered = answered[np.argsort(-uncertainty[answered], kind="stable")[:_MOST_ANSWERED]]

        # The prior covariance between (answered, candidates) and (answered, candidates, targets).
        left = np.concatenate([answered, rows])
        right = np.concatenate([left, targets])
        centred = probits - probits.mean()
        prior = _FUNCTION_VARIANCE * auto.correlation(left, right) + _LEVEL_VARIANCE
        prior = prior + _STEEPNESS_VARIANCE * np.outer(centred[left], centred[right])

        # Conditioning on the m answered rows leaves a matrix of shape (candidates, candidates + targets).
        m = len(answered)
        covariance = prior[m:, m:]
        if m:
            information = _fisher_information(probits[answered], probabilities[answered])
            whitened = NoisyCovariance(prior[:m, :m], information).whitened(prior[:m, m:])
            covariance = covariance - whitened[:, : len(rows)].T @ whitened
        self._covariance = covariance.astype(np.float32)
        self._weights = np.concatenate([np.zeros(len(rows)), target_weights])
        self._information = _fisher_information(probits[rows], probabilities[rows])
        self._update_utility()

    def _update_utility(self) -> None:
        reduction = self._information / (1 + self._covariance.diagonal()) * (self._covariance**2 @ self._weights)
        self.utility = np.where(self._information > 0, reduction, -1)

    @property
    def n_left(self) -> int:
        return int((self.utility >= 0).sum())

    def pick(self, place: int) -> int:
        """Condition on an answer from the candidate at this place, and return its row."""
        column = self._covariance[:, place]
        self._covariance -= np.outer(column / (1 + column[place]), self._covariance[place])
        self._information[place] = 0
        self._update_utility()
        return int(self.rows[place])


@dataclass
class VarianceReductionStrategy:
    """A pool-based query strategy over the n rows that `auto` was prepared on.

    The arrays are (n, K). The two masks are updated in place as questions are chosen.
    """

    auto: PreparedAuto
    probabilities: np.ndarray  # under the evidence so far
    is_open: np.ndarray  # the questions that may be asked
    answered: np.ndarray  # the questions whose answers the probabilities rest on
    rng: np.random.Generator
    structure: Structure | None = None

    def _pool(self, label: int, rows: np.ndarray) -> _CandidatePool:
        return _CandidatePool(self.auto, self.probabilities[:, label], rows, self.answered[:, label], self.rng)

    def query_runs(self, count: int) -> list[list[Screen]]:
        """Choose `count` single questions, if so many are open, in runs about one label. The best run comes first."""
        n_labels = self.is_open.shape[1]
        pool_size = max(_CANDIDATES, min(3 * count // n_labels, _TARGETS))

        def draw_pool(label: int) -> _CandidatePool:
            weights = _uncertainty(self.probabilities[:, label]) ** 2 * self.is_open[:, label]
            return self._pool(label, draw_distinct(weights, pool_size, self.rng))

        pools = [draw_pool(label) for label in range(n_labels)]
        best_utility = np.array([pool.utility.max(initial=-1) for pool in pools])
        runs = []
        n_wanted = min(count, int(self.is_open.sum()))
        while n_wanted > 0:
            label = int(best_utility.argmax())
            pool = pools[label]
            rows = [pool.pick(int(pool.utility.argmax())) for _ in range(min(RUN, pool.n_left))]
            runs.append([[Item(row, label)] for row in rows])
            self.is_open[rows, label] = False
            self.answered[rows, label] = True
            n_wanted -= len(rows)
            if not pool.n_left:
                pools[label] = draw_pool(label)
            best_utility[label] = pools[label].utility.max(initial=-1)
        return runs

    def query_screens(self, count: int, per_row: int) -> list[Screen]:
        """Choose `count` questions, if so many are open, in screens of up to `per_row` labels on one row."""
        random_share = np.interp(self.answered.sum(), *_RANDOM_SHARE)
        is_random_turn = self.rng.random(math.ceil(count / per_row)) < random_share
        random_screens = deque(self._random_screens(int(is_random_turn.sum()), per_row))
        best_screens = deque(self._best_screens(count - sum(map(len, random_screens)), per_row))
        screens = []
        for is_random in is_random_turn:
            queue = random_screens if is_random else best_screens
            if queue:
                screens.append(queue.popleft())
        return [*screens, *best_screens, *random_screens]

    def _take(self, row: int, labels: np.ndarray) -> Screen:
        self.is_open[row, labels] = False
        self.answered[row, labels] = True
        return [Item(row, label) for label in np.sort(labels).tolist()]

    def _random_screens(self, n_screens: int, per_row: int) -> Iterator[Screen]:
        """Yield random rows with their likeliest labels. They show which labels are common, as no description can."""
        for row in draw_distinct(self.is_open.sum(1) >= per_row, n_screens, self.rng).tolist():
            likeliest_first = np.argsort(np.where(self.is_open[row], -self.probabilities[row], 1))
            yield self._take(row, likeliest_first[:per_row])

    def _best_screens(self, count: int, per_row: int) -> list[Screen]:
        """Choose the rows whose best labels have the highest utility together."""
        rough_utility = _uncertainty(self.probabilities)
        rough_utility *= rough_utility * rough_utility.sum(0) ** _FREQUENCY_POWER
        screens: list[Screen] = []
        while (n_wanted := count - sum(map(len, screens))) > 0 and self.is_open.any():
            n_screens = min(math.ceil(n_wanted / per_row), _SCREENS_PER_ROUND)
            screens += self._round(rough_utility * self.is_open, n_screens, per_row)
        return screens

    def _round(self, rough_utility: np.ndarray, n_screens: int, per_row: int) -> Iterator[Screen]:
        """Shortlist rows and their labels by the (n, K) `rough_utility`, and pick among them by the exact one."""
        width = min(per_row + _SPARE_LABELS, rough_utility.shape[1])
        row_totals = np.partition(rough_utility, -width)[:, -width:].sum(1, dtype=float)
        rows = draw_distinct(row_totals**_ROW_POWER, _SHORTLISTED_ROWS, self.rng)
        shortlist = np.argsort(-rough_utility[rows], kind="stable")[:, :width]  # (rows, width) of labels
        is_open = self.is_open[rows[:, None], shortlist]

        labels = np.unique(shortlist[is_open]).tolist()
        positions = {label: np.nonzero((shortlist == label) & is_open) for label in labels}  # in the shortlist
        pools = {label: self._pool(label, rows[places]) for label, (places, _) in positions.items()}
        utility = np.full(shortlist.shape, -1.0)
        for label, pool in pools.items():
            utility[positions[label]] = pool.utility

        is_unpicked = np.ones(len(rows), dtype=bool)
        for _ in range(min(n_screens, len(rows))):
            screen_utility = np.sort(utility.clip(0))[:, -per_row:].sum(1)
            best = int(np.where(is_unpicked, screen_utility, -1).argmax())
            is_unpicked[best] = False
            slots = np.argsort(-utility[best])[:per_row]
            chosen_labels = shortlist[best, slots[is_open[best, slots]]]
            for label in chosen_labels.tolist():
                pools[label].pick(int(np.searchsorted(positions[label][0], best)))
                utility[positions[label]] = pools[label].utility
            yield self._take(int(rows[best]), self._likeliest_rivals(int(rows[best]), chosen_labels))

    def _likeliest_rivals(self, row: int, labels: np.ndarray) -> np.ndarray:
        """Swap the labels of each group for as many of its likeliest open ones, since one yes settles the group."""
        if not self.structure:
            return labels
        labels = labels.copy()
        for group in np.setdiff1d(self.structure.groups[labels], [NONE]):
            places = np.flatnonzero(self.structure.groups[labels] == group)
            rivals = np.flatnonzero((self.structure.groups == group) & self.is_open[row])
            labels[places] = rivals[np.argsort(-self.probabilities[row, rivals], kind="stable")[: len(places)]]
        return labels
