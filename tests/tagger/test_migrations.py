"""Upgrading the parts of old files, in the cases that no released fixture holds."""

import numpy as np
import pytest
from helpers import EXAMPLES, FIXTURES

from mlcll import Tagger
from mlcll.core.storable import restore
from mlcll.experiment import weights
from mlcll.features.steps import EmbeddingStep, ImageStep
from mlcll.tagger import migrations, model_file
from mlcll.tagger.migrations import restore_fold, upgrade_model
from mlcll.tagger.old_parts import FirstWindowEmbeddingStep

ENCODER_1 = {"name": "text", "encoder": "some/model"}
ENCODER_2 = ENCODER_1 | {"width": 4, "revision": "abc", "fingerprint": None, "centre": None, "least_likeness": 0.0}
ENCODER_3 = ENCODER_2 | {"prompt": None, "runtime": "onnx", "precision": "int8", "fitted_with": []}


def upgraded(tag, fields, version):
    part = {"type": tag, "fields": dict(fields)}
    upgrade_model(part, {}, version)
    return restore(part, {})


def test_every_version_has_its_step():
    assert list(migrations._MIGRATIONS) == list(range(1, model_file.VERSION))
    assert list(migrations._MODEL_VERSION_OF_FOLD) == list(range(1, weights.VERSION + 1))


@pytest.mark.parametrize(
    ("tag", "fields", "version", "expected"),
    [
        ("embedding", ENCODER_1, 1, FirstWindowEmbeddingStep),
        ("embedding", ENCODER_2, 2, FirstWindowEmbeddingStep),
        ("embedding", ENCODER_3 | {"reads_whole": False}, 3, FirstWindowEmbeddingStep),
        ("embedding", ENCODER_3 | {"reads_whole": True}, 3, EmbeddingStep),
        ("image", ENCODER_2, 2, ImageStep),
        ("image", ENCODER_3 | {"reads_whole": False}, 3, ImageStep),
    ],
)
def test_an_old_encoder_keeps_its_behaviour_and_settings(tag, fields, version, expected):
    step = upgraded(tag, fields, version)
    assert type(step) is expected
    assert (step.source.name, step.runtime) == ("some/model", fields.get("runtime", "torch"))


@pytest.mark.parametrize("version", [1, 3])
def test_old_categories_match_cells_as_they_are_read_today(version):
    terms = ["2024-01-05 00:00:00", "12", "12.0", "web", "wait.."]
    step = upgraded("category", {"name": "day", "terms": terms}, version)
    features = step.transform(np.array(["2024-01-05", "12", "web", "wait.."], dtype=object))
    assert features.indices.tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("fields", "expected"), [(ENCODER_2, FirstWindowEmbeddingStep), (ENCODER_3 | {"reads_whole": True}, EmbeddingStep)]
)
def test_the_recipe_in_a_folds_weights_of_either_release_is_upgraded(fields, expected):
    stored = {"type": "recipe", "fields": {"steps": [{"type": "embedding", "fields": dict(fields)}]}}
    recipe = restore_fold({"version": 1, "model": stored}, {})
    assert (type(recipe.steps[0]), recipe.length_limits) == (expected, ())


@pytest.mark.parametrize("name", ["models_v1/auto", "models_v2/mixed", "891fd81/models/thresholds"])
def test_an_old_model_that_is_saved_again_gives_the_same_tags(tmp_path, name):
    old = Tagger.load(FIXTURES / f"{name}.mlcll")
    old.save(tmp_path / "again")
    again = Tagger.load(tmp_path / "again")
    assert again.predict(EXAMPLES / "new_tickets.csv").equals(old.predict(EXAMPLES / "new_tickets.csv"))
    assert again._model.promised_precision == old._model.promised_precision
