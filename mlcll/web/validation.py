"""Checking many JSON values against one JSON Schema with `jsonschema`, quickly and without quoting any of them.

`jsonschema` takes microseconds for each value, and a request can hold half a million. But among values that share a
schema, a few decide for all: one of each type, the smallest and the largest number, and so on. So the values are
gathered column by column, and only such representatives are validated.

This holds for the keywords `type`, `enum`, `minimum`, `maximum`, `minItems`, `maxItems`, `items`, `properties`,
`required` and `additionalProperties: false`. Any other, such as `pattern`, needs its case in `_representatives`.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, ValidationError, validators

from mlcll.core.errors import listed
from mlcll.core.tables import FLOAT32_MAX

JsonSchema = dict[str, Any]
ITEM = None  # in a fault's path, it stands for some item of an array
_TYPE_NAMES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_LONGEST_NAME = 100  # characters of an unknown property's name in a fault
_OUT_OF_RANGE = "is infinite, NaN or too large"


def _is_number(checker: object, value: object) -> bool:
    """Python reads NaN as JSON, and no bound would refuse it."""
    return type(value) is int or (type(value) is float and not math.isnan(value))


def _is_integer(checker: object, value: object) -> bool:
    """JSON Schema would take 2.0 too, which cannot count anything in Python."""
    return type(value) is int


_Validator = validators.extend(
    Draft202012Validator,
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine_many({"number": _is_number, "integer": _is_integer}),
)


class Fault(NamedTuple):
    """A way in which a value breaks its schema."""

    path: tuple[str | None, ...]  # the properties and ITEMs that lead to the faulty part
    keyword: str  # the keyword of the schema that it breaks
    cause: str  # in words that quote no value


def _representatives(values: Sequence[Any], schema: JsonSchema) -> Iterator[Any]:
    """Yield a few values that all fit the schema only if all of `values` do. Arrays and objects are left hollow."""
    by_type = defaultdict(list)
    for value in values:
        by_type[type(value)].append(value)
    for kind, group in by_type.items():
        if kind is dict:
            for keys in dict.fromkeys(map(tuple, group)):
                yield dict.fromkeys(keys)
        elif kind is list:
            for length in set(map(len, group)):
                yield [None] * length
        elif "enum" in schema:
            yield from set(group)
        elif kind is float and any(map(math.isnan, group)):
            yield math.nan
        elif kind in (int, float):
            yield min(group)
            yield max(group)
        else:
            yield group[0]


def _as_fault(error: ValidationError) -> Fault:
    """Put the error in words of our own, since the library's messages quote the value."""
    keyword = str(error.validator)
    rule: Any = error.validator_value
    value: Any = error.instance
    schema: Any = error.schema
    if keyword == "required":
        missing = next(name for name in rule if name not in value)
        return Fault((missing,), keyword, "is missing; send null for a missing value")
    if keyword == "additionalProperties":
        unknown = min(value.keys() - schema["properties"].keys())
        printable_name = ascii(unknown)[1:-1][:_LONGEST_NAME]
        return Fault((printable_name,), keyword, f"is unknown; there are {listed(list(schema['properties']))}")

    if keyword == "type":
        allowed = [rule] if isinstance(rule, str) else rule
        given = _TYPE_NAMES.get(type(value), "null")
        # Only NaN can have an allowed type and still be refused.
        cause = _OUT_OF_RANGE if given in allowed else f"must be {' or '.join(allowed)}, not {given}"
    elif keyword == "enum":
        cause = f"must be one of {listed([choice for choice in rule if choice is not None])}"
    elif keyword in ("minItems", "maxItems"):
        cause = f"must hold {rule} numbers, not {len(value)}"
    elif abs(rule) >= FLOAT32_MAX:
        cause = _OUT_OF_RANGE
    else:
        cause = f"must be {rule} or more" if keyword == "minimum" else f"must be {rule} or less"
    return Fault((), keyword, cause)


def find_fault(values: Sequence[Any], schema: JsonSchema) -> Fault | None:
    """Return a fault of any of the values, or None if they all fit. An outer fault is found before an inner one."""
    properties = schema.get("properties", {})
    outer_schema = {keyword: rule for keyword, rule in schema.items() if keyword != "items"}
    validator = _Validator(outer_schema | {"properties": dict.fromkeys(properties, True)})
    for representative in _representatives(values, schema):
        error = next(validator.iter_errors(representative), None)
        if error is not None:
            return _as_fault(error)

    for name, property_schema in properties.items():
        column = [value[name] for value in values if isinstance(value, dict) and name in value]
        if column and (fault := find_fault(column, property_schema)):
            return fault._replace(path=(name, *fault.path))
    if "items" in schema:
        items = [item for value in values if isinstance(value, list) for item in value]
        if fault := find_fault(items, schema["items"]):
            return fault._replace(path=(ITEM, *fault.path))
    return None
