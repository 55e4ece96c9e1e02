"""How often does the label-free check warn, with features shuffled across rows and with scene as it is?

python -m benchmarks.honesty
"""

import numpy as np

from mlcll.data.annotation import Annotation
from mlcll.data.catalogue import load_dataset
from mlcll.files import conf_entry
from mlcll.methods.check import run_check
from mlcll.methods.registry import configured_method

SEEDS = range(20)


def main() -> None:
    table, method = Annotation().filter(load_dataset(conf_entry("dataset", "scene"))), configured_method("auto", {})
    for name, shuffle in (("shuffled", True), ("as it is", False)):
        warned = 0
        for seed in SEEDS:
            features = np.random.default_rng(seed).permutation(table.features) if shuffle else table.features
            warned += not run_check(method, features, Annotation().draw(table.labels, seed), seed).beats_floor
        print(f"scene, {name}: the warning fired in {warned} of {len(SEEDS)} seeds", flush=True)


if __name__ == "__main__":
    main()
