"""The structure's logic and its joint distribution, against brute force on random structures."""

from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.special import expit

from mlcll.core.structure import NONE, Structure
from mlcll.methods.auto.label_tree import LabelTree, consistent_logits
from mlcll.methods.auto.sets import ProbabilityScorer
from mlcll.tagger.sets import SetChoice


def line_of(parents, label):
    return [] if label == NONE else [label, *line_of(parents, parents[label])]


@st.composite
def structures(draw, siblings_only=False):
    n_labels = draw(st.integers(2, 7))
    order = draw(st.permutations(range(n_labels)))
    parents, groups = [NONE] * n_labels, [""] * n_labels
    for place, label in enumerate(order):
        parents[label] = draw(st.sampled_from([NONE, *order[:place]]))
        group = draw(st.sampled_from(["", "a", "a", "b"]))
        if group not in [groups[ancestor] for ancestor in line_of(parents, parents[label])]:
            groups[label] = group and group + str(parents[label]) * siblings_only
    structure = Structure.of(parents, groups)
    assume(structure)
    return structure


def is_consistent(structure, labels):
    has_parents = all(structure.parents[j] == NONE or labels[structure.parents[j]] for j in np.flatnonzero(labels))
    groups = [group for group in structure.groups[labels] if group != NONE]
    return has_parents and len(groups) == len(set(groups))


def all_sets(structure):
    return np.array(list(product([False, True], repeat=len(structure.parents))))


def brute_force(structure, logits, log_ratios):
    direct = all_sets(structure)
    sets = np.array(
        [
            np.isin(np.arange(len(logits)), [a for j in np.flatnonzero(row) for a in line_of(structure.parents, j)])
            for row in direct
        ]
    )
    weights = np.exp(direct @ logits + sets @ log_ratios) * [is_consistent(structure, labels) for labels in sets]
    return weights @ sets / weights.sum(), weights @ direct / weights.sum(), np.log(weights.sum())


def assert_exact(structure, seed):
    logits, log_ratios = np.random.default_rng(seed).normal(0, 2, (2, 1, len(structure.parents)))
    marginals = LabelTree(structure).marginals(logits, log_ratios)
    for found, expected in zip(marginals, brute_force(structure, logits[0], log_ratios[0]), strict=True):
        assert np.allclose(found[0], expected)


@given(structures(siblings_only=True), st.integers(0, 100))
def test_marginals_are_exact_where_groups_are_of_siblings(structure, seed):
    assert_exact(structure, seed)


@pytest.mark.parametrize("group_of_parents", ["", "domain"])
def test_and_for_one_group_under_several_parents(group_of_parents):
    assert_exact(Structure.of([NONE, NONE, 0, 0, 1, 1], [group_of_parents] * 2 + ["intent"] * 4), 0)


@given(structures(), st.integers(0, 100), st.sampled_from([1, 10, 100]))
def test_probabilities_are_consistent_however_sure_the_logits_are(structure, seed, scale):
    logits = np.random.default_rng(seed).normal(0, scale, (20, len(structure.parents)))
    for raw in (LabelTree(structure).marginals(logits).probabilities, expit(logits)):
        probabilities = expit(consistent_logits(structure, raw), dtype=float)
        children = np.flatnonzero(structure.parents != NONE)
        assert (probabilities[:, children] <= probabilities[:, structure.parents[children]]).all()
        assert (probabilities @ structure.members <= 1 + 1e-6).all()


@given(structures(), st.data())
def test_a_cell_is_settled_if_and_only_if_every_possible_set_agrees_on_it(structure, data):
    possible = np.array([labels for labels in all_sets(structure) if is_consistent(structure, labels)])
    truth = possible[data.draw(st.integers(0, len(possible) - 1))]
    is_asked = np.array(data.draw(st.lists(st.booleans(), min_size=len(truth), max_size=len(truth))))
    left = possible[(possible == truth)[:, is_asked].all(1)]
    yes, no = (is_asked & truth)[None], (is_asked & ~truth)[None]
    assert np.array_equal(structure.settled(yes, no)[0], (left == truth).all(0))
    assert not len(structure.contradiction(yes, no, list("abcdefg"))[0])


class Rule(ProbabilityScorer):
    set_rule, threshold, hamming_threshold, first_label_share = "micro_f1", 0.3, 0.45, 0.5


@settings(max_examples=150)
@given(
    structures(),
    st.integers(0, 100),
    st.sampled_from([{}, {"sets": "f1"}, {"sets": "hamming"}, {"sets": "model"}, {"threshold": 0}, {"threshold": 0.2}]),
    st.sampled_from([None, 1, 2, 5]),
    st.booleans(),
)
def test_no_rule_gives_an_inconsistent_set(structure, seed, rule, top_k, has_thresholds):
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, 2, (30, len(structure.parents))).round()  # with ties, and children above their parents
    thresholds = rng.random(scores.shape[1]) if has_thresholds else None
    model = type("Model", (), {"structure": structure, "scorer": Rule(), "thresholds": thresholds})
    sets = SetChoice(top_k, **rule).apply(model, scores)
    assert all(is_consistent(structure, labels) for labels in sets) and sets.sum(1).max() <= (top_k or 7)
    model.structure = None
    free = SetChoice(top_k, **rule).apply(model, scores)
    if top_k is None:  # a set that was consistent stays as it is
        assert all(
            (one == other).all() for one, other in zip(sets, free, strict=True) if is_consistent(structure, other)
        )
    assert np.array_equal(sets.any(1), free.any(1))
