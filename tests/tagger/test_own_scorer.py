import pytest
from helpers import EXAMPLES, python

METHOD = """
from dataclasses import dataclass
import numpy as np
from mlcll.methods.base import Method, Scorer

@dataclass(frozen=True)
class RareScorer(Scorer, tag="rare"):
    values: np.ndarray

    def scores(self, features):
        return np.tile(self.values, (features.shape[0], 1))

@dataclass(frozen=True)
class Rare(Method):
    def learn(self, table, seed):
        return RareScorer(1 - table.mask.mean(0))
"""


@pytest.mark.slow
def test_a_scorer_from_a_config_dir_predicts_in_a_new_process_only_when_the_user_names_the_folder(tmp_path):
    (tmp_path / "method").mkdir()
    (tmp_path / "method/rare.py").write_text(METHOD)
    model, mine = tmp_path / "model.mlcll", ["--config-dir", tmp_path]
    flags = ["--not-labels", "not_about", "--id", "ticket", "--method", "rare", "--no-check"]
    python("-m", "mlcll", "fit", EXAMPLES / "tickets.csv", *flags, *mine, "--out", model)
    predict = "-m", "mlcll", "predict", model, EXAMPLES / "new_tickets.csv"
    assert python(*predict, *mine).stdout.startswith("ticket,labels,billing")
    assert (
        "needs the method 'rare'; name the folder that holds it with --config-dir"
        in python(*predict, check=False).stderr
    )
