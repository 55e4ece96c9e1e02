"""The ordinary engine: a LightningModule for any network, and a LightningDataModule that annotates and splits."""

from mlcll.core.installs import needed_by

with needed_by("mlcll.lightning"):
    from mlcll.lightning.datamodule import ComplementaryDataModule
    from mlcll.lightning.module import ComplementaryModule

__all__ = ["ComplementaryDataModule", "ComplementaryModule"]
