"""The last stage of a fit under a structure: from logits that were fitted label by label, to one joint distribution.

The earlier stages get only what people said, so that no reply is counted because of its value. This stage draws the
inferences: a row's posterior follows from all of its evidence at once, and trains the labels of each group together.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

from mlcll.core.storable import Storable
from mlcll.core.structure import NONE, Structure
from mlcll.methods.auto import constants
from mlcll.methods.auto.label_tree import LabelTree, consistent_logits
from mlcll.methods.auto.likelihood import certainty

_MOST_JUDGING_CELLS = 300_000
_MOST_STEPS = 30
_BISECTIONS = 12
_LARGEST_SHIFT = 20.0
_LEAST_SPREAD = 0.003  # so that a label with no examples gets no similarity


@dataclass(frozen=True)
class Joint(Storable, tag="auto_joint"):
    """A label's direct logit is linear in its logit from the earlier stages and in the smooth columns."""

    structure: Structure
    slopes: np.ndarray  # (K,)
    smooth_weights: np.ndarray  # (axes, K)
    intercepts: np.ndarray  # (K,)

    @cached_property
    def _tree(self) -> LabelTree:
        return LabelTree(self.structure)

    def logits(self, separate_logits: np.ndarray, smooth: np.ndarray) -> np.ndarray:
        """Return the (n, K) logits of the labels' joint probabilities."""
        direct = self.slopes * separate_logits + smooth @ self.smooth_weights + self.intercepts
        return consistent_logits(self.structure, self._tree.marginals(direct).probabilities)


class _Ridge:
    """Weighted ridge regression on the smooth columns."""

    def __init__(self, smooth: np.ndarray, row_weights: np.ndarray) -> None:
        self._centre = smooth.mean(0)
        self._centred = smooth - self._centre
        weighted = self._centred * row_weights[:, None]
        gram = (weighted.T @ self._centred).astype(float)
        gram[np.diag_indices_from(gram)] += constants.JOINT_RIDGE * np.square(self._centred).sum(1).mean() + 1e-9
        self._solution = linalg.inv(gram).astype(np.float32) @ weighted.T
        self._leverages = np.einsum("ij,ji->i", self._centred, self._solution)[:, None]

    def similarity(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fit the (n, K) targets. Return the weights, the intercepts and the leave-one-out values, as z-scores."""
        centred = (targets - targets.mean(0)).astype(np.float32)
        weights = self._solution @ centred
        values = (self._centred @ weights - self._leverages * centred) / (1 - self._leverages)
        spreads = values.std(0) + np.float32(_LEAST_SPREAD)
        return weights / spreads, -self._centre @ weights / spreads, values / spreads


class JointFit:
    """Fits a `Joint` on n rows, with or without evidence.

    Args:
        structure: Among the K labels.
        smooth: (n, axes).
        logits: (n, K), each without its row's evidence.
        log_ratios: (n, K), of that evidence.

    Among labels with no children, a *rival* is in a group, and a *free child* has only a parent. The coefficients are
    those of the five terms in `_terms`, and then those that make up the intercepts.
    """

    def __init__(self, structure: Structure, smooth: np.ndarray, logits: np.ndarray, log_ratios: np.ndarray) -> None:
        self._structure = structure
        self._tree = LabelTree(structure)
        self._logits = logits
        self._log_ratios = log_ratios * structure.is_bound
        self._is_rival = (structure.groups != NONE) & ~structure.is_parent
        self._is_free_child = structure.is_bound & ~self._is_rival & ~structure.is_parent
        judging = np.flatnonzero(self._log_ratios.any(1))
        self._judging = judging[:: 1 + len(judging) * logits.shape[1] // _MOST_JUDGING_CELLS]
        has_yes = certainty(self._log_ratios.clip(min=0)).max(1)
        self._ridge = _Ridge(smooth, 1 + np.float32(constants.WEIGHT_OF_A_SETTLED_ROW - 1) * has_yes)

        # What adds to a label's intercept: a shift that it shares with labels of its kind, and one of its own.
        n_labels = logits.shape[1]
        is_shifted = self._is_rival | structure.is_parent
        self._of_groups = sparse.csr_array(structure.members.multiply(self._is_rival[:, None]))  # (K, groups)
        self._shifts = sparse.hstack(
            [
                self._of_groups,
                sparse.csr_array(structure.is_parent[:, None].astype(int)),
                sparse.csr_array(self._is_free_child[:, None].astype(int)),
                sparse.eye_array(n_labels, format="csr")[:, is_shifted],
            ],
            format="csr",
        )
        label_scales = np.where(structure.is_parent, constants.PARENT_SHIFT.label_scale, constants.RIVAL_SHIFT_SCALE)
        shared = [
            *constants.JOINT_COEFFICIENTS.values(),
            *[constants.Normal(0, constants.GROUP_SHIFT_SCALE)] * len(structure.group_names),
            constants.PARENT_SHIFT,
            constants.FREE_CHILD_SHIFT,
        ]
        self._means = np.append([prior.mean for prior in shared], np.zeros(is_shifted.sum()))
        self._scales = np.append([prior.scale for prior in shared], label_scales[is_shifted])

    def fit(self) -> tuple[Joint, np.ndarray]:
        """Return the fitted stage, and its (n, K) logits for the rows, each without that row's evidence."""
        direct = self._logits + constants.PARENT_SHIFT.mean * self._structure.is_parent
        direct = direct + self._of_groups @ self._group_shifts(direct)
        rarities = np.zeros(self._logits.shape[1])
        for number in range(constants.JOINT_ROUNDS):
            posterior = self._tree.marginals(direct, self._log_ratios).probabilities
            weights, offsets, similarity = self._ridge.similarity(posterior * self._is_rival)
            rarities = rarities + self._rarities(self._tree.marginals(direct).probabilities)
            terms = self._terms(similarity, rarities)
            if not number:  # later, a row's answers come back to it by way of its neighbours
                coefficients = self._likeliest(terms)
            direct = self._direct(terms, coefficients, slice(None))
        of_logit, of_similarity, of_rarity, of_parent, of_child = coefficients[: len(terms)]
        joint = Joint(
            self._structure,
            slopes=np.select(
                [self._is_rival, self._structure.is_parent, self._is_free_child], [of_logit, of_parent, of_child], 1
            ),
            smooth_weights=(of_similarity * weights).astype(np.float32),
            intercepts=of_similarity * offsets + of_rarity * rarities + self._shifts @ coefficients[len(terms) :],
        )
        return joint, consistent_logits(self._structure, self._tree.marginals(direct).probabilities)

    def _rarities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return (K,): how much less often a label is likely than the others of its group are, as a log ratio.

        Self-training lets a label swallow its neighbours. The evidence decides how much of that to undo.
        """
        members = self._of_groups
        log_counts = np.log(probabilities.sum(0) + constants.PRIOR_ROWS_A_LABEL)
        return np.asarray(
            (members @ (log_counts @ members / np.maximum(members.sum(0), 1)) - log_counts) * self._is_rival
        )

    def _terms(self, similarity: np.ndarray, rarities: np.ndarray) -> list[np.ndarray]:
        """Return the (n, K) values that `constants.JOINT_COEFFICIENTS` multiply."""
        rarity = np.broadcast_to(rarities, similarity.shape)
        return [
            self._logits * self._is_rival,
            similarity,
            rarity,
            self._logits * self._structure.is_parent,
            self._logits * self._is_free_child,
        ]

    def _direct(self, terms: list[np.ndarray], coefficients: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        unchanged = self._logits[rows] * ~self._structure.is_bound
        weighted = sum(coefficient * term[rows] for coefficient, term in zip(coefficients, terms, strict=False))
        return np.asarray(unchanged + weighted + self._shifts @ coefficients[len(terms) :])

    def _group_shifts(self, direct: np.ndarray) -> np.ndarray:
        """Return, for each group, the shift at which the usual share of rows has none of it. It is only a prior."""
        odds = np.exp(direct.astype(float).clip(max=_LARGEST_SHIFT)) @ self._of_groups
        shifts = np.zeros(odds.shape[1])
        step = _LARGEST_SHIFT
        for _ in range(_BISECTIONS):
            step /= 2
            shifts += np.where((1 / (1 + odds * np.exp(shifts))).mean(0) > self._usual_shares_of_none, step, -step)
        return shifts

    @cached_property
    def _usual_shares_of_none(self) -> np.ndarray:
        """For each group: most rows have one of its labels, unless the earlier stages find them all rare."""
        expected = expit(self._logits).mean(0) @ self._of_groups
        return np.asarray(np.maximum(1 - expected, constants.USUAL_SHARE_OF_NONE))

    def _likeliest(self, terms: list[np.ndarray]) -> np.ndarray:
        """Return the coefficients that predict the evidence best, given their priors."""
        from scipy.optimize import minimize

        means = self._means.copy()
        of_groups = slice(len(terms), len(terms) + len(self._structure.group_names))
        means[of_groups] = self._group_shifts(self._direct(terms, means, slice(None)))
        if not len(self._judging):
            return means
        judged_terms = [term[self._judging] for term in terms]
        log_ratios = self._log_ratios[self._judging]

        def loss_and_gradient(deviations: np.ndarray) -> tuple[float, np.ndarray]:
            direct = self._direct(terms, means + self._scales * deviations, self._judging)
            before = self._tree.marginals(direct)
            after = self._tree.marginals(direct, log_ratios)
            slopes = before.direct - after.direct
            gradient = np.append([np.vdot(slopes, term) for term in judged_terms], slopes.sum(0) @ self._shifts)
            loss = (before.log_totals - after.log_totals).sum() + deviations @ deviations / 2
            return loss, self._scales * gradient + deviations

        best = minimize(loss_and_gradient, 0 * means, jac=True, method="L-BFGS-B", options={"maxiter": _MOST_STEPS})
        return np.asarray(means + self._scales * best.x)
