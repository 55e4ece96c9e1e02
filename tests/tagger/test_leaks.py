"""Columns that give the labels away."""

import warnings

import numpy as np
import pytest

from mlcll import Tagger


@pytest.fixture
def table(worlds):
    world, rng = worlds(300), np.random.default_rng(0)
    sets = [world.whole_set(row) for row in world.table.id]
    lacking = [rng.choice(world.truth.columns[~world.truth.loc[row]]) for row in world.table.id]
    named = [rng.choice(labels.split(";")) for labels in sets]
    return world.table.assign(true_labels=[labels or "none" for labels in sets], not_labels=lacking, has_labels=named)


def fit(table, kind="true_labels", **options):
    """The columns that the model reads, and the warnings about columns."""
    others = {"true_labels", "not_labels", "has_labels"} - {kind}
    with warnings.catch_warnings(record=True, action="always") as raised:
        tagger = Tagger.fit(table, id="id", ignore=others, check=False, **{kind: kind}, **options)
    return tagger._model.recipe.names, [str(one.message) for one in raised if "the column" in str(one.message)]


@pytest.mark.parametrize("kind", ["true_labels", "not_labels", "has_labels"])
def test_a_column_of_the_labels_is_left_out_under_any_evidence(table, kind):
    names, (warning,) = fit(table.assign(closed_as=table.true_labels.str.replace(";", ", ").str.title()), kind)
    assert (names, "'closed_as' gives the labels away" in warning) == (["text"], True)


def test_so_is_a_part_of_them_or_a_flag_for_one(table):
    flag = table.true_labels.str.contains("billing").astype(int)
    assert fit(table.assign(main_topic=table.has_labels, is_billing=flag))[0] == ["text"]


def test_a_code_for_the_labels_is_named_and_kept(table):
    names, (warning,) = fit(table.assign(queue=table.true_labels.factorize()[0]))
    assert (names, "give --ignore 'queue'" in warning) == (["queue", "text"], True)


def test_a_column_that_is_declared_or_often_wrong_is_an_ordinary_feature(table):
    assert fit(table.assign(topic=table.true_labels), category="topic") == (["text", "topic"], [])
    chosen_by_the_writer = table.has_labels.where(table.index % 4 > 0, table.not_labels)
    assert fit(table.assign(topic=chosen_by_the_writer)) == (["text", "topic"], [])
