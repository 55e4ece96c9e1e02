"""What `mlcll serve` takes and gives: as a JSON Schema, and as the check of a request."""

import base64
import binascii
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mlcll.core.errors import MlcllError, listed
from mlcll.core.tables import FLOAT32_MAX
from mlcll.features.pictures import open_picture
from mlcll.tables.records import values_of
from mlcll.tagger.model_file import Model
from mlcll.tagger.sets import SET_RULES

_NUMBER = {"type": ["number", "null"], "minimum": -FLOAT32_MAX, "maximum": FLOAT32_MAX}
_TEXT = {"type": ["string", "null"]}
_ID = {"type": ["string", "number", "null"]}
_FIELDS: dict[str, dict[str, Any]] = {
    "number": _NUMBER,
    "category": {"type": ["string", "number", "boolean", "null"]},
    "text": _TEXT,
    "embedding": _TEXT,
    "image": _TEXT | {"contentEncoding": "base64"},
}
OPTIONS: dict[str, dict[str, Any]] = {
    "top_k": {"type": "integer", "minimum": 1},
    "threshold": {"type": "number"},
    "sets": {"enum": list(SET_RULES)},
}
_TYPE_NAMES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}


class Refusal(Exception):
    """The reply to a bad request. `row` counts from 0. It never quotes a value."""

    def __init__(self, status: int, cause: str, row: int | None = None, field: str | None = None) -> None:
        place = [f"row {row}"] * (row is not None) + [f"field {field!r}"] * (field is not None)
        self.status = status
        self.body = {"error": f"{', '.join(place)}: {cause}" if place else cause, "row": row, "field": field}


def _fault(value: Any, schema: dict[str, Any]) -> str | None:
    if (kind := _TYPE_NAMES.get(type(value), "null")) not in schema["type"]:
        return f"must be {' or '.join(schema['type'])}, not {kind}"
    if kind == "number" and not abs(value) <= schema.get("maximum", FLOAT32_MAX):
        return "is infinite, NaN or too large"
    if kind == "array":
        if len(value) != schema["maxItems"]:
            return f"must hold {schema['maxItems']} numbers, not {len(value)}"
        return next((f"each item {fault}" for own in value if (fault := _fault(own, _NUMBER))), None)
    return None


def _stored_picture(content: str, path: Path, row: int, field: str) -> str:
    """A request never names a file of this machine."""
    try:
        path.write_bytes(base64.b64decode(content, validate=True))
    except (binascii.Error, ValueError):
        raise Refusal(422, "must be a picture's bytes in base64", row, field) from None
    try:
        open_picture(path)
    except Exception:  # each of Pillow's decoders raises its own
        raise Refusal(422, "is damaged or not a picture", row, field) from None
    return str(path)


@dataclass(frozen=True)
class Schema:
    """Of one model."""

    model: Model
    max_rows: int

    @cached_property
    def fields(self) -> dict[str, dict[str, Any]]:
        def of(step: Any) -> dict[str, Any]:
            if step.kind == "vector":
                return {"type": ["array", "null"], "items": _NUMBER, "minItems": step.width, "maxItems": step.width}
            return _FIELDS[step.kind]

        return {step.name: of(step) for step in self.model.recipe.steps}

    @cached_property
    def has_pictures(self) -> bool:
        return any(step.kind == "image" for step in self.model.recipe.steps)

    @property
    def document(self) -> dict[str, Any]:
        """A request's schema, with those of a `reply` and an `error` under `$defs`."""
        model = self.model
        fields = self.fields
        properties = fields | ({model.id_column: _ID} if model.id_column else {})
        row: dict[str, Any] = {"type": "object", "properties": properties, "required": list(fields)}
        rows = {
            "type": "array",
            "items": {"anyOf": [_TEXT, row]} if model.takes_text else row,
            "maxItems": self.max_rows,
        }
        figures = "probabilities" if model.scorer.gives_probabilities else "scores, which only rank"
        tagged = {
            "id": _ID,
            "labels": {"type": "array", "items": {"enum": list(model.labels)}, "description": "likeliest first"},
            "scores": {"type": "object", "additionalProperties": {"type": "number"}, "description": figures},
            "known": {"type": "boolean", "description": "whether the row holds anything that the model knows"},
        }
        result = {"type": "object", "properties": tagged, "required": ["labels", "scores", "known"]}
        error = {"error": {"type": "string"}, "row": {"type": ["integer", "null"]}, "field": _TEXT}
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "properties": {"rows": rows, **OPTIONS},
            "required": ["rows"],
            "additionalProperties": False,
            "$defs": {
                "reply": {"type": "object", "properties": {"rows": {"type": "array", "items": result}}},
                "error": {"type": "object", "properties": error},
            },
        }

    def records(self, body: Any, scratch: Path) -> list[dict[str, Any]]:
        """A request's rows, with the model's own spelling of each name. Pictures are put in `scratch`."""
        if not isinstance(body, dict) or not isinstance(body.get("rows"), list):
            raise Refusal(422, 'send an object such as {"rows": [...]}; GET /schema describes it', field="rows")
        for name in sorted(body.keys() - {"rows", *OPTIONS}):
            raise Refusal(422, f"is unknown; there are {listed(['rows', *OPTIONS])}", field=ascii(name)[1:-1][:100])
        if len(body["rows"]) > self.max_rows:
            raise Refusal(413, f"holds {len(body['rows'])} rows, and the limit is {self.max_rows}", field="rows")
        fields = self.fields
        id_column = self.model.id_column
        records = []
        schemas = fields | ({id_column: _ID} if id_column else {})
        for number, row in enumerate(body["rows"]):
            if self.model.takes_text and not isinstance(row, dict):
                row = dict.fromkeys(fields, row)
            if not isinstance(row, dict):
                raise Refusal(422, f"must be an object with {listed(fields)}", number)
            records.append(record := values_of(row, list(schemas)))
            for name, schema in schemas.items():
                if name not in record and name in fields:
                    raise Refusal(422, "is missing; send null for a missing value", number, name)
                if fault := _fault(record.get(name), schema):
                    raise Refusal(422, fault, number, name)
                if "contentEncoding" in schema and record[name]:
                    path = scratch / f"{number}-{list(schemas).index(name)}"
                    record[name] = _stored_picture(record[name], path, number, name)
        return records


def refusal_of_options(error: MlcllError) -> Refusal:
    """With the fields' names in place of the flags'."""
    cause = str(error).partition(", got")[0].replace("--top-k", "top_k").replace("--", "")
    field = next((name for name in OPTIONS if name in cause), "sets")
    return Refusal(422, f"must be one of {listed(SET_RULES)}" if cause.startswith("unknown") else cause, field=field)
