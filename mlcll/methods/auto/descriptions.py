"""What the labels' descriptions say about a row before any answer: guides, each a standardised likeness."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from mlcll.core.evidence import EvidenceTable
from mlcll.core.seeds import generator
from mlcll.core.tables import as_matrix, dense, unit_rows
from mlcll.methods.auto.space import Linear, Space

# How far each description's embedding is turned away from the others': 0 would make them orthogonal.
_DECORRELATION_RIDGE = 0.3
_WORDS_AGAINST_MEANING = 0.7
# Self-training takes a row for an example of a label from about this many standard deviations of likeness.
_EXAMPLE_FROM, _EXAMPLE_SHARPNESS = 2.0, 3.0
# Added to the spread of smoothed probabilities, so that a label with no examples yields no guide.
_LEAST_SPREAD = 0.003


@dataclass(frozen=True)
class Guide:
    """A likeness of rows to each of K labels, with mean 0 and spread 1, or 0 for a label that it knows nothing of."""

    function: Linear
    sampled: np.ndarray  # (S, K): on the space's sample, each row left out of whatever was fitted to it

    @classmethod
    def of(cls, function: Linear, sampled: np.ndarray, least_spread: float = 1e-6) -> "Guide":
        centre, factor = sampled.mean(0), 1 / (sampled.std(0) + least_spread)
        return cls(function.rescaled(centre, factor), (sampled - centre) * factor)

    def at(self, space: Space, rows: np.ndarray) -> np.ndarray:
        """(rows, K), as if each row were new."""
        values = self.function(space.points[rows])
        places = np.searchsorted(space.sample, rows).clip(max=len(space.sample) - 1)
        inside = space.sample[places] == rows
        values[inside] = self.sampled[places[inside]]
        return values


def self_trained(space: Space, probabilities: np.ndarray) -> Guide:
    """Likeness to the sample's probable examples, which brings in the words that come with them."""
    return Guide.of(*space.smooth(probabilities), _LEAST_SPREAD)


def _distinct_meanings(embeddings: np.ndarray) -> np.ndarray:
    """(width, K). Descriptions share most of their embedding ("the customer asks about ..."): drop that part."""
    described = embeddings.any(1)
    directions = np.zeros(embeddings.shape, dtype=np.float32)
    if count := described.sum():
        own = embeddings[described] - embeddings[described].mean(0) * (1 - 1 / count)
        gram = own @ own.T
        directions[described] = np.linalg.solve(
            gram / gram.diagonal().mean() + _DECORRELATION_RIDGE * np.eye(count), own
        )
    return directions.T


def _distinct_terms(terms: sparse.csr_array) -> sparse.csr_array:
    """(width, K). A term counts for less the more descriptions hold it."""
    terms = as_matrix(terms.copy())
    terms.data /= np.bincount(terms.indices, minlength=terms.shape[1])[terms.indices]
    return sparse.csr_array(unit_rows(terms).T)


def description_guides(table: EvidenceTable, space: Space) -> tuple[Guide, Guide, Guide]:
    """Likeness in meaning, in words, and to the rows that those two single out."""
    n_labels = table.evidence.shape[1]
    no_full = np.zeros((space.points.full.shape[1], n_labels), dtype=np.float32)
    no_thin = sparse.csr_array((space.points.thin.shape[1], n_labels), dtype=np.float32)
    full, thin, offset = no_full, no_thin, np.zeros(n_labels, dtype=np.float32)
    if table.descriptions is not None:
        described = space.axes.points(table.descriptions)
        full, thin = _distinct_meanings(described.full), _distinct_terms(described.thin)
    meaning, words = (
        Guide.of(f, f(space.sampled)) for f in (Linear(full, no_thin, offset), Linear(no_full, thin, offset))
    )
    both = meaning.sampled + _WORDS_AGAINST_MEANING * words.sampled
    both /= both.std(0) + 1e-6
    examples = expit(_EXAMPLE_SHARPNESS * (both - _EXAMPLE_FROM)) * both.any(0)
    return meaning, words, self_trained(space, examples)


def likeness_weights(table: EvidenceTable, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """W (D, K) and b (K,) such that `features @ W + b` is the sum of the guides, standardised over the rows."""
    space = Space(table, generator(seed, "exact"))
    guides = description_guides(table, space)
    weights = np.zeros((len(space.axes.scales), table.evidence.shape[1]), dtype=np.float32)
    weights[space.axes.is_full] = sum(guide.function.full for guide in guides)
    weights[~space.axes.is_full] = sum(dense(guide.function.thin) for guide in guides)
    factor = 1 / (np.sum([guide.sampled for guide in guides], axis=0).std(0) + np.float32(1e-6))
    return weights * space.axes.scales[:, None] * factor, sum(guide.function.offset for guide in guides) * factor
