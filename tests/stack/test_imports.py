import subprocess
import sys

PROGRAM = """
import sys
from mlcll.training.imports import import_lightning

import_lightning()
assert "torchmetrics.functional" not in sys.modules
early = sys.modules["torchmetrics.metric"].Metric

import torch
import torchmetrics
from torchmetrics.classification import BinaryAccuracy

assert torchmetrics.Metric is torchmetrics.metric.Metric is early and issubclass(torchmetrics.MeanMetric, early)
print(BinaryAccuracy()(torch.tensor([1, 0]), torch.tensor([1, 1])).item())
"""


def test_lightning_starts_without_every_metric_and_they_all_work_later():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout == "0.5\n", done.stderr
