"""Fitted objects as plain values and arrays, so that a model file needs no pickle."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import sparse


class UnknownTagError(LookupError):
    """No class that has been imported has this tag."""


class Storable:
    """Base of the dataclasses in a model file. Tags and field names are part of its format.

    A field with `compare=False` is not stored.
    """

    tag: ClassVar[str]
    by_tag: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls, tag: str = "", **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if tag:
            cls.tag = tag
            Storable.by_tag[tag] = cls


def flatten(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return `value` in a form that JSON can hold. Its arrays are put into `arrays`, and referred to by name."""
    if isinstance(value, np.ndarray):
        # Several parts may hold one large array, as the text columns do a fine-tuned encoder's weights.
        name = next((name for name, array in arrays.items() if array is value), f"array{len(arrays)}")
        arrays[name] = value
        return {"array": name}
    if isinstance(value, sparse.csr_array):
        return {
            "csr": flatten((value.data, value.indices, value.indptr), arrays),
            "shape": flatten(value.shape, arrays),
        }
    if isinstance(value, Storable) and dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.compare]
        fields = {name: flatten(getattr(value, name), arrays) for name in names}
        return {"type": value.tag, "fields": fields}
    if isinstance(value, tuple | list):
        return [flatten(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def restore(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Rebuild the object that `flatten` was given. Lists come back as tuples."""
    if isinstance(value, list):
        return tuple(restore(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "csr" in value:
        matrix = sparse.csr_array(restore(value["csr"], arrays), shape=tuple(value["shape"]))
        matrix.check_format(full_check=True)
        return matrix
    if value["type"] not in Storable.by_tag:
        raise UnknownTagError(f"it holds a part of the unknown type {value['type']!r}")
    fields = {name: restore(stored, arrays) for name, stored in value["fields"].items()}
    return Storable.by_tag[value["type"]](**fields)
