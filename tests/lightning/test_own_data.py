"""The DataModule on a user's own data."""

import numpy as np
import pytest
import torch
from helpers import clusters
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, Subset

from mlcll import MlcllWarning
from mlcll.lightning import ComplementaryDataModule

TABLE = clusters(200, 20)


class Ragged(Dataset):
    """Sequences of several lengths, which start with their row's number."""

    def __init__(self, labels):
        self.targets = labels
        self._labels = labels
        self.reads = 0

    def __len__(self):
        return len(self._labels)

    def __getitem__(self, row):
        self.reads += 1
        return torch.full((1 + row % 3,), row), self._labels[row]


def padded(items):
    return pad_sequence([x for x, _ in items], batch_first=True), torch.stack([target for _, target in items])


def test_it_keeps_every_label_and_every_test_row_unless_asked():
    truth = TABLE.labels[150:] & (np.arange(50) > 4)[:, None]
    data = ComplementaryDataModule((TABLE.features[:150], TABLE.labels[:150]), test=(TABLE.features[150:], truth))
    assert next(iter(data.test_dataloader()))[1].tolist() == truth.tolist()
    for annotation in ("top15", {"labels": 15}):
        with pytest.warns(MlcllWarning, match="rows are left out"):
            assert ComplementaryDataModule((TABLE.features, TABLE.labels), annotation=annotation).num_labels == 15


def test_it_collates_validates_on_marks_and_reads_few_items_for_their_labels():
    train = Ragged(TABLE.labels)
    held = Ragged(TABLE.labels[:40])
    data = ComplementaryDataModule(Subset(train, range(100)), validation=held, collate_fn=padded, pin_memory=True)
    assert (train.reads, held.reads, data.train_dataloader().pin_memory) == (3, 3, True)
    data.pin_memory = False
    for loader, count in ((data.train_dataloader(), 90), (data.val_dataloader(), 40)):
        ((inputs, marks),) = loader
        assert (inputs.shape, marks.sum(1).tolist()) == ((count, 3), [1] * count)
        assert not (marks.numpy() & TABLE.labels[inputs[:, 0]]).any()


def test_stored_targets_that_the_items_contradict_are_not_used():
    dataset = Ragged(TABLE.labels)
    dataset.targets = ~TABLE.labels
    inputs, truth = next(iter(ComplementaryDataModule(dataset, collate_fn=padded).test_dataloader()))
    assert truth.tolist() == TABLE.labels[inputs[:, 0]].tolist()
