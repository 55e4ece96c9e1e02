"""How often does the label-free check warn, with features shuffled across rows and with scene as it is?

python -m benchmarks.honesty
"""

import numpy as np

from mlcll.core.conf import conf_entry
from mlcll.core.evidence import EvidenceTable
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset
from mlcll.methods.registry import configured_method
from mlcll.validation.check import run_check

SEEDS = range(20)


def main() -> None:
    table, method = Annotation().filter(load_dataset(conf_entry("dataset", "scene"))), configured_method("auto", {})
    for name, shuffle in (("shuffled", True), ("as it is", False)):
        warned = 0
        for seed in SEEDS:
            features = np.random.default_rng(seed).permutation(table.features) if shuffle else table.features
            warned += not run_check(
                method, EvidenceTable.of_marks(features, Annotation().draw(table.labels, seed)), seed
            ).beats_floor
        print(f"scene, {name}: the warning fired in {warned} of {len(SEEDS)} seeds", flush=True)


if __name__ == "__main__":
    main()
