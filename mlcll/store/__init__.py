"""Job records on disk: the only thing that reports read."""

from mlcll.store.folder import Store
from mlcll.store.record import Record

__all__ = ["Record", "Store"]
