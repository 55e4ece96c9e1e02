"""Evidence, its simulation, and equal rows."""

import pickle

import numpy as np
import pytest
from helpers import clusters
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mlcll.core.evidence import Evidence
from mlcll.core.repeats import first_copies
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.folds import make_folds

TABLE = clusters(20_000, n_labels=6)


def test_a_million_answers_on_a_thousand_labels_are_a_small_object():
    rows = np.arange(1_000_000)
    answers = sparse.csr_array((np.ones(len(rows)), (rows, rows % 1000)))
    known = Evidence.of(yes=answers).take(rows[::-1])
    assert known.kinds == {"answers"}
    assert len(pickle.dumps(known)) < 40e6


@given(st.lists(st.lists(st.sampled_from([0, -0.0, 1, 0.5, -1]), min_size=3, max_size=3), min_size=1, max_size=20))
def test_equal_rows_are_found_and_share_a_fold(rows):
    values, expected = np.array(rows, dtype=np.float32), [rows.index(row) for row in rows]
    assert first_copies(values).tolist() == first_copies(sparse.csr_array(values)).tolist() == expected
    if len(set(expected)) >= 3:
        folds = make_folds(len(rows), 3, 0, copies=np.array(expected))
        assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(rows)))
        assert not any({expected[i] for i in fold.test} & {expected[i] for i in fold.train.rows} for fold in folds)


@pytest.mark.parametrize("noise", [0, 0.5, 1])
def test_noisy_marks_hit_true_labels_at_a_share_of_the_blind_rate(noise):
    mask = Annotation(noise=noise).simulate(TABLE, 0).mask
    assert TABLE.labels[mask].mean() == pytest.approx(noise * TABLE.labels.mean(), abs=0.008)


def test_the_favourite_is_marked_so_many_times_as_often():
    counts = Annotation(favour=3).simulate(TABLE, 0).mask.sum(0)
    assert counts.max() / counts.min() == pytest.approx(3, rel=0.12)


def test_questions_are_blind_to_the_truth_and_flipped_at_the_stated_rate():
    answers = Annotation(kind="questions", count=2, noise=0.1).simulate(TABLE, 0).answer_matrix()
    asked = ~np.isnan(answers)
    assert np.array_equal(asked, Annotation(kind="questions", count=2).draw(TABLE.labels[::-1], 0))
    assert set(asked.sum(1)) == {2}
    assert (answers[asked] != TABLE.labels[asked]).mean() == pytest.approx(0.1, abs=0.006)


def test_suggestions_are_wrong_but_near():
    mask = Annotation(kind="suggestions").simulate(TABLE, 0).mask
    centres = np.linalg.lstsq(TABLE.labels.astype(float), TABLE.features)[0]
    likeness = TABLE.features @ centres.T
    assert not (mask & TABLE.labels).any()
    assert likeness[mask].mean() > likeness[~mask & ~TABLE.labels].mean() + 0.5


def test_an_audit_reveals_only_so_many_training_rows():
    annotation, rows = Annotation(count=0, audit=100), np.arange(500, 1000)
    known = annotation.with_audit(annotation.simulate(TABLE, 0), TABLE.labels, rows, 0)
    assert (known.kinds, known.audited.sum(), known.audited[rows].sum()) == ({"audit"}, 100, 100)
    assert np.array_equal(known.audit.toarray(), TABLE.labels & known.audited[:, None])
