"""The joint distribution of a row's labels under a structure. docs/model.md has the equations.

Each label has a *direct* logit, for whether the row has it in its own right and not only through a child. A row has
the labels that it has directly, and their ancestors. Label sets with two labels of one group are ruled out.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from mlcll.core.structure import NONE, Structure, membership

_LARGEST_LOG_ODDS = 200.0  # sums of such odds still fit in 64 bits
_SUREST = 1e-9  # a probability stays this far from 0 and 1
_SUREST_DIRECT_LOGIT = 40.0


class Marginals(NamedTuple):
    probabilities: np.ndarray  # (n, K)
    direct: np.ndarray  # (n, K): the probability of having the label in its own right
    log_totals: np.ndarray  # (n,): the log of the sum of all possible sets' weights


class _Level(NamedTuple):
    """The labels of one depth. A *clique* is the siblings that are in one group, or else a label on its own."""

    labels: np.ndarray
    cliques: sparse.csr_array  # (labels, cliques of this level)
    parents: sparse.csr_array  # (cliques of this level, K)


class LabelTree:
    """Finds each label's probability by one pass up the tree of parents and one pass down.

    That is exact where the labels of each group are siblings, or have parents that exclude each other anyway. A group
    that spreads over other parents takes a second such round, as in belief propagation.
    """

    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        n_labels = len(structure.parents)
        keys = structure.parents, np.where(structure.groups == NONE, NONE - 1 - np.arange(n_labels), structure.groups)
        _, firsts, cliques = np.unique(np.column_stack(keys), axis=0, return_index=True, return_inverse=True)
        cliques = cliques.ravel()
        self._levels = []
        for depth in range(structure.depths.max() + 1):
            labels = np.flatnonzero(structure.depths == depth)
            present, places = np.unique(cliques[labels], return_inverse=True)
            parents = membership(structure.parents[firsts[present]], n_labels)
            self._levels.append(_Level(labels, membership(places, len(present)), parents))

        groups = structure.groups[firsts]
        spread = [
            clique
            for group in np.flatnonzero(np.bincount(groups[groups != NONE]) > 1)
            if not self._exclude_each_other(structure.parents[firsts[groups == group]])
            for clique in np.flatnonzero(groups == group)
        ]
        self._spread_cliques = membership(cliques, len(firsts))[:, spread]  # (K, cliques of such groups)
        self._spread_groups = membership(groups[spread], len(structure.group_names))

    def _exclude_each_other(self, labels: np.ndarray) -> bool:
        if (labels == NONE).any():
            return False
        sets = membership(labels, len(self._structure.parents)).toarray() > 0
        return bool((self._structure.rivals(sets) | sets)[:, labels].all())

    def _in_tree(self, direct_logits: np.ndarray, fields: np.ndarray) -> Marginals:
        """Return the marginals if groups held only among siblings. Having a label multiplies a set's weight by the
        exponential of its field.
        """
        # The log of 1 + the odds of having the label, given only what lies below it.
        subtrees = np.logaddexp(0, direct_logits)
        shares = np.empty_like(subtrees)  # the probability of a label, if its parent is allowed but not required
        for labels, cliques, parents in reversed(self._levels):
            log_odds = subtrees[:, labels] + np.log(-np.expm1(-subtrees[:, labels])) + fields[:, labels]
            odds = np.exp(log_odds.clip(max=_LARGEST_LOG_ODDS))
            totals = odds @ cliques
            shares[:, labels] = odds / (1 + totals @ cliques.T)
            log_totals = np.log1p(totals)
            subtrees += log_totals @ parents
        per_share = -1 / np.expm1(-subtrees)  # turns a label's probability into the factor for all below it
        for labels, _, _ in self._levels[1:]:
            parents = self._structure.parents[labels]
            shares[:, labels] *= shares[:, parents] * per_share[:, parents]
        return Marginals(shares, shares * per_share * expit(direct_logits), log_totals.sum(1))

    def marginals(self, direct_logits: np.ndarray, log_ratios: np.ndarray | None = None) -> Marginals:
        """Return the marginals for (n, K) direct logits, given evidence with these log-likelihood ratios, if any."""
        direct_logits = direct_logits.astype(float).clip(-_SUREST_DIRECT_LOGIT, _SUREST_DIRECT_LOGIT)
        fields = np.zeros_like(direct_logits) if log_ratios is None else log_ratios
        first = self._in_tree(direct_logits, fields)
        if not self._spread_cliques.shape[1]:
            return first
        chances = (first.probabilities @ self._spread_cliques).clip(max=1 - _SUREST**1.5)
        odds = chances / (1 - chances)
        totals = odds @ self._spread_groups
        by_rivals = -np.log1p((totals @ self._spread_groups.T - odds).clip(min=0))
        second = self._in_tree(direct_logits, fields + by_rivals @ self._spread_cliques.T)
        return second._replace(log_totals=first.log_totals + np.log1p(totals).sum(1) - np.log1p(odds).sum(1))


def consistent_logits(structure: Structure, probabilities: np.ndarray) -> np.ndarray:
    """Return the logits of these (n, K) probabilities, after mending whatever approximation or rounding broke."""
    probabilities = structure.consistent_probabilities(probabilities.clip(_SUREST**3, 1)) * (1 - _SUREST)
    return (np.log(probabilities) - np.log1p(-probabilities)).astype(np.float32)
