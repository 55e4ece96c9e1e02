"""Which questions would teach most.

A question is worth the posterior variance that its answer would remove from the label's other rows, each weighted by
how near it lies to the boundary between yes and no. Picking one lowers the worth of rows like it.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mlcll.methods.auto.expectation_propagation import shrinkage
from mlcll.methods.auto.prepared import PreparedAuto

RUN = 6  # questions in a row about one label
# For each label: rows that may be asked about, rows that stand for the table, and answers that shape the covariance.
_CANDIDATES = 80
_TARGETS = 200
_MOST_ANSWERED = 200
# of a label's probits
_FUNCTION_VARIANCE = 3.0
_LEVEL_VARIANCE = 0.8
_STEEPNESS_VARIANCE = 0.8  # of a factor on the label's probits: they may all be too bold or too timid
# 0 would serve each label by its number of doubtful rows, and 1 would serve all labels alike.
_RARE_LABEL_BOOST = 0.2
_BOUNDARY = -0.4  # the probit at which a label starts to be predicted, roughly
# Screens are chosen so many at a time, among so many rows, each with a few labels more than it shows.
_ROUND = 30
_SHORTLIST = 240
_SPARE_LABELS = 3
# in shortlisting: how far it favours promising rows, and common labels
_ROW_POWER = 2.0
_FREQUENCY_POWER = 0.25
_TYPICAL_SHARE = (300, 700), (0.7, 0.3)  # of the screens, by the number of answers
_SUREST = 1e-6


class Item(NamedTuple):
    row: int
    label: int
    one_in: int = 0


Screen = list[Item]  # questions about one row, in the labels' order


def _information(probits: np.ndarray, p: np.ndarray) -> np.ndarray:
    """The Fisher information that an answer holds about its probit."""
    return np.exp(-(probits**2)) / (2 * math.pi * p * (1 - p))


def draw_distinct(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` indices, drawn one after another in proportion to the weights of those left."""
    possible = np.flatnonzero(weights)
    keys = rng.standard_exponential(len(possible)) / weights[possible]
    first = np.argpartition(keys, count)[:count] if count < len(keys) else np.arange(len(keys))
    return possible[first[np.argsort(keys[first])]]


def _nearness(p: np.ndarray) -> np.ndarray:
    """From 0 to 1: to the boundary between yes and no."""
    return np.exp(-((ndtri(p.clip(_SUREST, 1 - _SUREST)) - _BOUNDARY) ** 2) / 2)


class _Candidates:
    """Some `rows` that might be asked about one label, and the `worth` of each: -1 once it has been picked."""

    def __init__(
        self, auto: PreparedAuto, p: np.ndarray, rows: np.ndarray, answered: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.rows = rows
        nearness = _nearness(p)
        p = p.astype(np.float64).clip(_SUREST, 1 - _SUREST)
        probits = ndtri(p)
        chances = np.minimum(1, nearness * _TARGETS / nearness.sum())
        targets = np.flatnonzero(rng.random(len(p)) < chances)
        answered = np.flatnonzero(answered)
        answered = answered[np.argsort(-nearness[answered], kind="stable")[:_MOST_ANSWERED]]
        left = np.concatenate([answered, rows])
        m = len(answered)
        right = np.concatenate([left, targets])
        lean = probits - probits.mean()
        prior = _FUNCTION_VARIANCE * auto.correlation(left, right) + _LEVEL_VARIANCE
        prior = prior + _STEEPNESS_VARIANCE * np.outer(lean[left], lean[right])
        known = shrinkage(prior[:m, :m], _information(probits[answered], p[answered]))
        covariance = prior[m:, m:] - prior[m:, :m] @ known @ prior[:m, m:]  # (candidates, candidates + targets)
        stakes = (nearness / chances)[targets] / nearness.sum() ** _RARE_LABEL_BOOST
        self._covariance = covariance.astype(np.float32)
        self._stakes = np.concatenate([np.zeros(len(rows)), stakes])
        self._information = _information(probits[rows], p[rows])
        self._appraise()

    def _appraise(self) -> None:
        worth = self._information / (1 + self._covariance.diagonal()) * (self._covariance**2 @ self._stakes)
        self.worth = np.where(self._information > 0, worth, -1)

    def pick(self, place: int) -> int:
        column = self._covariance[:, place]
        self._covariance -= np.outer(column / (1 + column[place]), self._covariance[place])
        self._information[place] = 0
        self._appraise()
        return int(self.rows[place])


@dataclass
class Chooser:
    """For the n rows that `auto` was prepared on. The arrays are (n, K), and the two masks follow what is chosen."""

    auto: PreparedAuto
    probabilities: np.ndarray  # under the evidence so far
    is_open: np.ndarray  # the questions that may be asked
    answered: np.ndarray  # those whose answers the probabilities rest on
    rng: np.random.Generator

    def _candidates(self, label: int, rows: np.ndarray) -> _Candidates:
        return _Candidates(self.auto, self.probabilities[:, label], rows, self.answered[:, label], self.rng)

    def runs(self, count: int) -> list[list[Screen]]:
        """Runs of single questions about one label, the best first: `count` questions if so many are open."""
        n_labels = self.is_open.shape[1]
        runs = []
        most = max(_CANDIDATES, min(3 * count // n_labels, _TARGETS))
        left = min(count, int(self.is_open.sum()))

        def drawn(j: int) -> _Candidates:
            weights = _nearness(self.probabilities[:, j]) ** 2 * self.is_open[:, j]
            return self._candidates(j, draw_distinct(weights, most, self.rng))

        labels = list(map(drawn, range(n_labels)))
        best = np.array([own.worth.max(initial=-1) for own in labels])
        while left > 0:
            own = labels[j := int(best.argmax())]
            rows = [own.pick(int(own.worth.argmax())) for _ in range(min(RUN, (own.worth >= 0).sum()))]
            runs.append([[Item(row, j)] for row in rows])
            self.is_open[rows, j] = False
            self.answered[rows, j] = True
            left = left - len(rows)
            labels[j] = own if (own.worth >= 0).any() else drawn(j)
            best[j] = labels[j].worth.max(initial=-1)
        return runs

    def screens(self, count: int, per_row: int) -> list[Screen]:
        """Rows, each with up to `per_row` labels: `count` questions if so many are open."""
        share = np.interp(self.answered.sum(), *_TYPICAL_SHARE)
        is_typical = self.rng.random(math.ceil(count / per_row)) < share
        typical = deque(self._typical(int(is_typical.sum()), per_row))
        best = deque(self._best(count - sum(map(len, typical)), per_row))
        return [own.popleft() for flag in is_typical if (own := typical if flag else best)] + [*best, *typical]

    def _taken(self, row: int, labels: np.ndarray) -> Screen:
        self.is_open[row, labels] = False
        self.answered[row, labels] = True
        return [Item(row, j) for j in np.sort(labels).tolist()]

    def _typical(self, n_screens: int, per_row: int) -> Iterator[Screen]:
        """Random rows with their likeliest labels. They show which labels are common, whatever the descriptions say."""
        for row in draw_distinct(self.is_open.sum(1) >= per_row, n_screens, self.rng).tolist():
            yield self._taken(row, np.argsort(np.where(self.is_open[row], -self.probabilities[row], 1))[:per_row])

    def _best(self, count: int, per_row: int) -> list[Screen]:
        """The rows whose best labels are worth most together."""
        nearness = _nearness(self.probabilities)
        screens = list[Screen]()
        nearness *= nearness * nearness.sum(0) ** _FREQUENCY_POWER
        while (left := count - sum(map(len, screens))) > 0 and self.is_open.any():
            screens += self._round(nearness * self.is_open, min(math.ceil(left / per_row), _ROUND), per_row)
        return screens

    def _round(self, promise: np.ndarray, n_screens: int, per_row: int) -> Iterator[Screen]:
        """`promise`, (n, K), is a rough worth, by which rows and their labels are shortlisted."""
        width = min(per_row + _SPARE_LABELS, promise.shape[1])
        totals = np.partition(promise, -width)[:, -width:].sum(1, dtype=float)
        rows = draw_distinct(totals**_ROW_POWER, _SHORTLIST, self.rng)
        shortlist = np.argsort(-promise[rows], kind="stable")[:, :width]
        worth = np.full(shortlist.shape, -1.0)
        is_open = self.is_open[rows[:, None], shortlist]
        cells = {j: np.nonzero((shortlist == j) & is_open) for j in np.unique(shortlist[is_open]).tolist()}
        labels = {j: self._candidates(j, rows[places]) for j, (places, _) in cells.items()}
        for j, own in labels.items():
            worth[cells[j]] = own.worth
        is_unread = np.ones(len(rows), dtype=bool)
        for _ in range(min(n_screens, len(rows))):
            best = int(np.where(is_unread, np.sort(worth.clip(0))[:, -per_row:].sum(1), -1).argmax())
            row = int(rows[best])
            slots = np.argsort(-worth[best])[:per_row]
            is_unread[best] = False
            chosen = shortlist[best, slots[is_open[best, slots]]]
            for j in chosen.tolist():
                labels[j].pick(int(np.searchsorted(cells[j][0], best)))
                worth[cells[j]] = labels[j].worth
            yield self._taken(row, chosen)
