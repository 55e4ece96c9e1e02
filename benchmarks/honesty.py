"""How often does the label-free check pass: on scene, on scene with its features shuffled, and on pure noise?

python -m benchmarks.honesty
"""

import warnings
from collections.abc import Callable
from functools import cache

import numpy as np

from mlcll import ComplementaryClassifier, MlcllWarning
from mlcll.core.conf import conf_entry
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset

SEEDS = range(10)
Case = tuple[np.ndarray, np.ndarray]  # features and marks


@cache
def _scene_table() -> SupervisedTable:
    return Annotation().filter(load_dataset(conf_entry("dataset", "scene")))


def _scene(seed: int) -> Case:
    return _scene_table().features, Annotation().draw(_scene_table().labels, seed)


def _shuffled_scene(seed: int) -> Case:
    features, marks = _scene(seed)
    return np.random.default_rng(seed).permutation(features), marks


def _noise(seed: int, n_labels: int = 200) -> Case:
    rng = np.random.default_rng(seed)
    return rng.normal(size=(400, 20)), np.eye(n_labels, dtype=bool)[rng.integers(n_labels, size=400)]


def _repeated_noise(seed: int) -> Case:
    features, marks = _noise(seed, 6)
    rows = np.r_[: len(marks), : len(marks) // 5]
    return features[rows], marks[rows]


CASES: dict[str, Callable[[int], Case]] = {
    "noise with a fifth of its rows repeated": _repeated_noise,
    "noise with two marks a label": _noise,
    "scene, shuffled": _shuffled_scene,
    "scene": _scene,
}


def _passes(case: Case, seed: int) -> bool:
    check = ComplementaryClassifier(random_state=seed).fit(*case).check_
    assert check is not None  # on noise, a check that never ran would count as an honest one
    return check.beats_floor


def main() -> None:
    warnings.simplefilter("ignore", MlcllWarning)
    for name, case in CASES.items():
        passed = sum(_passes(case(seed), seed) for seed in SEEDS)
        print(f"{name}: passed in {passed} of {len(SEEDS)} seeds", flush=True)


if __name__ == "__main__":
    main()
