"""What a fit found out about its evidence, or had to assume, in words."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlcll.core.errors import listed
from mlcll.core.storable import Storable


@dataclass(frozen=True)
class Finding(Storable, tag="auto_finding"):
    """A sentence, in which `{labels}` stands for the names of the labels with these indices."""

    text: str
    labels: tuple[int, ...] = ()

    def describe(self, names: Sequence[object]) -> str:
        return self.text.replace("{labels}", listed((repr(str(names[label])) for label in self.labels), 5))
