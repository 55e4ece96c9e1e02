"""What a user says about a table: the keywords of `Tagger.fit`, which are the flags of `mlcll fit`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlcll.core.errors import MlcllError


def several(value: Any) -> list[Any]:
    """Return one path, name or DataFrame, or a list of them, as a list."""
    if value is None:
        return []
    is_single = isinstance(value, str | Path) or hasattr(value, "itertuples") or not hasattr(value, "__iter__")
    return [value] if is_single else list(value)


@dataclass(frozen=True)
class FitOptions:
    not_labels: str | None = None
    id: str | None = None
    has_labels: str | None = None
    true_labels: str | None = None
    answers: Sequence[Any] = ()
    feedback: Sequence[Any] = ()
    guesses: Sequence[Any] = ()
    label_file: Any = None
    exclusive: bool = False
    skip_unknown: bool = False
    offered: str | None = None
    not_offered: str | None = None
    trust_marks: bool = False
    labels: Sequence[str] = ()
    label_separator: str | None = None
    ignore: Sequence[str] = ()
    number: Sequence[str] = ()
    category: Sequence[str] = ()
    text: Sequence[str] = ()
    encoder: str = ""
    encoder_prompt: str | None = None
    encoder_runtime: str | None = None
    encoder_precision: str | None = None
    image: Sequence[str] = ()
    image_encoder: str = ""
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name in ("answers", "feedback", "guesses"):
            object.__setattr__(self, name, several(getattr(self, name)))
        for name in ("labels", "ignore", "number", "category", "text", "image"):
            object.__setattr__(self, name, list(map(str, several(getattr(self, name)))))
        for name in ("answers", "feedback"):
            if getattr(self, name) and not self.id:
                raise MlcllError(f"--{name} needs --id, the column that its ids refer to")

    @property
    def names_evidence(self) -> bool:
        given = self.not_labels, self.has_labels, self.true_labels, self.answers, self.feedback, self.guesses
        return any(given) or self.label_file is not None

    @property
    def label_columns(self) -> dict[str, str]:
        """The columns that list labels, by their keyword."""
        roles = ("not_labels", "has_labels", "true_labels", "offered", "not_offered")
        return {role: getattr(self, role) for role in roles if getattr(self, role)}

    @property
    def named_columns(self) -> list[str]:
        return [*self.label_columns.values(), *filter(None, [self.id])]
