"""What the evidence says about a cell, as a function of the probability p that its label is relevant.

Every observation y is a Bernoulli variable whose rate is linear in p. With z the logit of p, a likelihood gives each
cell's slope, d log P(y) / dz, and its Fisher information, the expected square of that slope.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.special import expit

from mlcll.core.evidence import Evidence
from mlcll.core.tables import MIN_LABELS, row_blocks
from mlcll.core.threads import for_each
from mlcll.methods.auto import constants

_CACHE_CELLS = 1 << 17
_SUREST_LOGIT = 12.0  # float32 still tells 1 - p from 0 here
_HIGHEST_CHANCE = 0.999  # so that one unmarked cell cannot rule a model out
_NEGLIGIBLE = 0.1


class Likelihood(Protocol):
    """The observations on n rows and some labels."""

    def derivatives(self, logits: np.ndarray, slopes: np.ndarray, information: np.ndarray) -> None:
        """Fill `slopes` and `information` at these logits. All three are (n, labels). `logits` may be `slopes`."""

    def cell_log_likelihoods(self, logits: np.ndarray) -> np.ndarray:
        """Return each cell's log-likelihood, up to a constant."""

    def log_likelihood(self, logits: np.ndarray) -> float:
        """Return a log-likelihood of all the cells that can be compared between priors."""


def cache_blocks(values: np.ndarray) -> list[slice]:
    """Return blocks of rows for element-wise passes, few enough to stay in the processor's cache."""
    return row_blocks(len(values), values.shape[1], _CACHE_CELLS)


def certainty(log_ratios: np.ndarray) -> np.ndarray:
    """Return how far evidence with this log-likelihood ratio settles a cell: 0 for none, and near 1 for an answer."""
    return np.tanh(log_ratios / 2) ** 2


def _absence(logits: np.ndarray) -> np.ndarray:
    """Return 1 - p, several times faster than expit."""
    values = logits.clip(-_SUREST_LOGIT, _SUREST_LOGIT)
    np.exp(values, out=values)
    values += 1
    return np.reciprocal(values, out=values)


@dataclass(frozen=True)
class Choices:
    """Labels that people chose: marks among those that a row lacks, or named labels among those that it has."""

    chosen: sparse.csr_array  # (n, K)
    are_marks: bool
    offers: np.ndarray  # (S, K): the distinct sets of labels that people could choose from
    offer_of_row: np.ndarray  # (n,)
    shares: np.ndarray  # (n,): the share of a row's offered labels that were chosen
    propensities: np.ndarray  # (K,): how readily each label is chosen, other things being equal
    noise: float = 0.0  # how readily a label that is not eligible is chosen, beside one that is
    unchecked: float = 0.0  # from 0 to 1: how far it is left to the marks themselves to show their noise

    @classmethod
    def of(cls, chosen: sparse.csr_array, are_marks: bool, evidence: Evidence) -> "Choices":
        offers = evidence.offers
        is_ever_chosen = chosen.sum(0) > 0
        # A label that is never marked was more likely never offered than always true.
        if are_marks and is_ever_chosen.sum() >= MIN_LABELS:
            offers = offers & is_ever_chosen
        shares = np.diff(chosen.indptr) / np.maximum(offers.sum(1), 1)[evidence.offer_of_row]
        propensities = np.ones(chosen.shape[1], np.float32)
        return cls(chosen, are_marks, offers, evidence.offer_of_row, shares.astype(np.float32), propensities)

    @property
    def shape(self) -> tuple[int, int]:
        return self.chosen.shape

    def take(self, rows: np.ndarray | slice, labels: np.ndarray | slice = slice(None)) -> "Choices":
        return replace(
            self,
            chosen=self.chosen[rows][:, labels],
            offers=self.offers[:, labels],
            offer_of_row=self.offer_of_row[rows],
            shares=self.shares[rows],
            propensities=self.propensities[labels],
        )

    def with_peoples_errors(self, log_odds: float) -> "Choices | None":
        """Allow for these log odds that the marks err as people's do. Return None if that changes next to nothing.

        People also prefer distant labels, which are rare ones, so less of a label's count is put down to propensity.
        """
        conviction = float(expit(constants.CONVICTION_RATE * (log_odds - constants.CONVINCING_LOG_ODDS_OF_NOISE)))
        noise = self.unchecked * constants.PEOPLES_NOISE * conviction
        dropped = self.unchecked * np.interp(log_odds, *constants.PROPENSITY_DROPPED)
        propensities = self.propensities ** np.float32(1 - dropped)
        if noise < _NEGLIGIBLE and np.abs(propensities / self.propensities - 1).max() < _NEGLIGIBLE:
            return None
        return replace(self, noise=noise, propensities=propensities / propensities.mean(), unchecked=0.0)

    def cardinalities(self) -> tuple[float, float]:
        """Return the lowest and the highest cardinality that these choices leave possible."""
        n_labels = self.shape[1]
        chosen = float(self.shares[self.shares > 0].mean()) * n_labels
        highest = constants.HIGHEST_DENSITY * n_labels
        lowest = min(1.0, n_labels / 3)
        if self.are_marks:
            return lowest, max(lowest, min(highest, n_labels - chosen))
        return min(max(lowest, chosen), highest), highest

    def eligibility(self, probability: np.ndarray | float) -> np.ndarray | float:
        """Return how readily a label with this probability of being relevant is chosen, from `noise` to 1."""
        return self.noise + (1 - self.noise) * (1 - probability if self.are_marks else probability)

    def exposure(self) -> np.ndarray:
        """Return the chance that a blind pick chooses a cell: (n, K), or of size 1 where it does not vary."""
        weights = self.offers * self.propensities
        if len(weights) == 1 and (self.shares == self.shares[:1]).all():
            return self.shares[:1, None] * weights
        return self.shares[:, None] * (1 if (weights == 1).all() else weights[self.offer_of_row])

    def likelihood(self, density: float) -> "ChoiceLikelihood":
        """`density` is the share of cells that are relevant."""
        chance = np.minimum(self.exposure() / np.float32(self.eligibility(density)), _HIGHEST_CHANCE)
        return ChoiceLikelihood(self.chosen.toarray(), np.broadcast_to(chance, self.shape), self.are_marks, self.noise)


@dataclass(frozen=True)
class ChoiceLikelihood:
    """A label is chosen at the rate `chance` times its eligibility: without noise, 1 - p for marks and p for named."""

    chosen: np.ndarray
    chance: np.ndarray
    are_marks: bool
    noise: float

    def _eligibility(self, logits: np.ndarray) -> np.ndarray:
        values = _absence(logits if self.are_marks else -logits)
        return self.noise + (1 - self.noise) * values if self.noise else values

    def derivatives(self, logits: np.ndarray, slopes: np.ndarray, information: np.ndarray) -> None:
        def fill(rows: slice) -> None:
            eligible = self._eligibility(logits[rows])
            rate = eligible * self.chance[rows]
            steepness = 1 - eligible if self.are_marks else eligible - 1  # -d log(rate) / dz
            if self.noise:
                steepness *= (1 - self.noise / eligible) / (1 - self.noise)
            gain = steepness / (1 - rate)
            np.multiply(rate - self.chosen[rows], gain, out=slopes[rows])
            np.multiply(rate * steepness, gain, out=information[rows])

        for_each(fill, cache_blocks(logits))

    def cell_log_likelihoods(self, logits: np.ndarray) -> np.ndarray:
        eligible = self._eligibility(logits)
        return np.log(np.where(self.chosen, eligible, 1 - eligible * self.chance))

    def log_likelihood(self, logits: np.ndarray) -> float:
        # Which labels were chosen, given how many: comparable across cardinalities.
        rates = self._eligibility(logits) * self.chance + np.float32(1e-20)
        totals = rates @ np.ones(rates.shape[1], np.float32)
        return float(np.log(rates[self.chosen]).sum(dtype=float) - self.chosen.sum(1) @ np.log(totals, dtype=float))


class EditedCells(NamedTuple):
    """An entry for each cell that someone could have changed."""

    rows: np.ndarray
    labels: np.ndarray
    yes: np.ndarray  # from 0 to 1
    rates: np.ndarray  # as in Answers


@dataclass(frozen=True)
class Answers:
    """The cells that were answered, audited or open to editing. The matrices are (n, K), with the same stored cells."""

    yes: sparse.csr_array  # 1 + the share of a cell's answers that are yes, so that no stored value is 0
    lead: sparse.csr_array  # by how many answers the majority leads; infinite for an audited cell
    # Only with edits: the rate of a yes if the label is absent, plus 1j times that if it is present, mistakes aside.
    # An answer has 1j. One complex matrix keeps the two in line, and stores no 0.
    rates: sparse.csr_array | None = None

    @classmethod
    def of(cls, evidence: Evidence) -> "Answers":
        yes, no = evidence.answer_counts()
        both = sparse.csr_array(yes + 1j * no)  # one matrix, so that the two counts line up
        both.sort_indices()  # or SciPy may do so later, in place, for one of the two matrices that share them
        rows = np.repeat(np.arange(both.shape[0]), np.diff(both.indptr))
        yeses = both.data.real
        noes = both.data.imag
        shares = yeses / (yeses + noes)
        leads = np.maximum(np.abs(yeses - noes), np.minimum(yeses + noes, 1))
        audited = evidence.audited[rows] & evidence.offers[evidence.offer_of_row[rows], both.indices]
        if audited.any():  # an audit overrules the answers
            shares[audited] = evidence.audit[rows[audited], both.indices[audited]]
            leads[audited] = np.inf
        parts = ((values.astype(np.float32), both.indices, both.indptr) for values in (1 + shares, leads))
        return cls(*(sparse.csr_array(part, shape=both.shape) for part in parts))

    def with_edits(self, edited: EditedCells) -> "Answers":
        """Add these cells. A cell's answers overrule its edits, and an earlier edit a later one."""
        cells = self.yes.tocoo()
        rows = np.append(cells.row, edited.rows)
        labels = np.append(cells.col, edited.labels)
        firsts = np.unique(np.ravel_multi_index((rows, labels), self.shape), return_index=True)[1]
        layout = labels[firsts], np.searchsorted(rows[firsts], np.arange(self.shape[0] + 1))
        parts = (
            np.append(cells.data, 1 + edited.yes).astype(np.float32),
            np.append(self.lead.data, np.full(len(edited.yes), np.inf)).astype(np.float32),
            np.append(np.full(cells.nnz, 1j) if self.rates is None else self.rates.data, edited.rates).astype("c8"),
        )
        return Answers(*(sparse.csr_array((values[firsts], *layout), shape=self.shape) for values in parts))

    @property
    def shape(self) -> tuple[int, int]:
        return self.yes.shape

    @property
    def attention(self) -> np.ndarray:
        """For each cell, the chance that its reply follows its label: 1 for an answer, and less for an edit."""
        return np.ones(self.yes.nnz, np.float32) if self.rates is None else self.rates.data.imag - self.rates.data.real

    @property
    def n_replies(self) -> float:
        """The number of answers that the cells count as in choosing a prior. Edited rows are mostly easy noes."""
        if self.rates is None:
            return self.yes.nnz
        is_answer = self.rates.data == 1j
        edits_by_row = np.bincount(self.yes.tocoo().row, self.attention * ~is_answer)
        return float(is_answer.sum() + edits_by_row.clip(max=constants.MOST_ANSWERS_AN_EDITED_ROW).sum())

    @property
    def certainties(self) -> np.ndarray:
        """For each cell, from 0 to 1: how far its reply settles it. A correction does, however few are made."""
        if self.rates is None:
            return np.minimum(self.lead.data, 1)
        is_settled = np.where(self.yes.data > 1, self.rates.data.real == 0, self.rates.data.imag == 1)
        return np.minimum(self.lead.data, np.where(is_settled, 1, self.attention))

    @property
    def yeses(self) -> float:
        """The number of cells that are yes."""
        return float(self.yes.sum(dtype=float)) - self.yes.nnz

    @property
    def yes_share(self) -> float:
        """The share of cells that are yes, kept away from 0 and 1."""
        return (self.yeses + 1) / (self.yes.nnz + 2)

    @property
    def all_audited(self) -> bool:
        return bool(np.isinf(self.lead.data).all())

    def take(self, rows: np.ndarray | slice, labels: np.ndarray | slice = slice(None)) -> "Answers":
        rates = None if self.rates is None else self.rates[rows][:, labels]
        return Answers(self.yes[rows][:, labels], self.lead[rows][:, labels], rates)

    def likelihood(self, error: float) -> "AnswerLikelihood":
        """`error` is the chance that one answer is wrong."""
        cells = self.yes.tocoo()
        errors = np.maximum(
            expit(self.lead.data * np.log(error / (1 - error), dtype=np.float32)), constants.AUDIT_ERROR
        )
        highest = 1 - errors
        span = 1 - 2 * errors
        if self.rates is not None:
            # The rate of mistakes shrinks with the attention, or a rare correction would pass for one.
            highest = self.rates.data.imag - errors * self.attention
            span = span * self.attention
        return AnswerLikelihood(np.ravel_multi_index(cells.coords, cells.shape), cells.data - 1, highest, span)


@dataclass(frozen=True)
class AnswerLikelihood:
    """A reply is yes at the rate highest - span (1 - p). Answers that disagree count as a part of a yes."""

    cells: np.ndarray  # indices into the flattened (n, labels)
    yes: np.ndarray
    highest: np.ndarray
    span: np.ndarray

    def derivatives_of_cells(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes and the information, from the answered cells' logits."""
        absent = _absence(logits)
        rate = self.highest - self.span * absent
        steepness = self.span * absent * (1 - absent)
        gain = steepness / (rate * (1 - rate))
        return (self.yes - rate) * gain, steepness * gain

    def derivatives(self, logits: np.ndarray, slopes: np.ndarray, information: np.ndarray) -> None:
        of_cells = self.derivatives_of_cells(logits.take(self.cells))
        for target, values in zip((slopes, information), of_cells, strict=True):
            target.fill(0)
            target.reshape(-1)[self.cells] = values

    def of_cells(self, logits: np.ndarray) -> np.ndarray:
        """Return the log-likelihoods, from logits whose last axis is the answered cells."""
        rate = self.highest - self.span * _absence(logits)
        return self.yes * np.log(rate) + (1 - self.yes) * np.log1p(-rate)

    def cell_log_likelihoods(self, logits: np.ndarray) -> np.ndarray:
        values = np.zeros(logits.shape, np.float32)
        values.reshape(-1)[self.cells] = self.of_cells(logits.take(self.cells))
        return values

    def log_likelihood(self, logits: np.ndarray) -> float:
        return float(self.of_cells(logits.take(self.cells)).sum(dtype=float))
