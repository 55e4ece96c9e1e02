"""The JSON Schema that `mlcll serve` publishes for its requests and replies, and the refusal of what breaks it."""

import base64
import binascii
import sys
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mlcll.core.errors import MlcllError, listed
from mlcll.core.tables import FLOAT32_MAX
from mlcll.features.pictures import open_picture
from mlcll.tables.records import values_of
from mlcll.tagger.model_file import Model
from mlcll.tagger.sets import SET_RULES, SetChoice
from mlcll.web.validation import ITEM, Fault, JsonSchema, find_fault

_FLOAT32_RANGE = {"minimum": -FLOAT32_MAX, "maximum": FLOAT32_MAX}
_NUMBER = {"type": ["number", "null"], **_FLOAT32_RANGE}
_TEXT = {"type": ["string", "null"]}
_ID = {"type": ["string", "number", "null"], **_FLOAT32_RANGE}
_SCHEMA_BY_KIND: dict[str, JsonSchema] = {
    "number": _NUMBER,
    "category": {"type": ["string", "number", "boolean", "null"], **_FLOAT32_RANGE},
    "text": _TEXT,
    "embedding": _TEXT,
    "image": _TEXT | {"contentEncoding": "base64"},
}


class Refusal(Exception):
    """The reply to a bad request. `row` counts from 0. It never quotes a value."""

    def __init__(self, status: int, cause: str, row: int | None = None, field: str | None = None) -> None:
        place = []
        if row is not None:
            place.append(f"row {row}")
        if field is not None:
            place.append(f"field {field!r}")
        self.status = status
        self.body = {"error": f"{', '.join(place)}: {cause}" if place else cause, "row": row, "field": field}


def _store_picture(content: str, path: Path, row: int, field: str) -> str:
    """Write a picture's bytes to `path` and return that. The model reads paths, but a request may never give one."""
    try:
        path.write_bytes(base64.b64decode(content, validate=True))
    except (binascii.Error, ValueError):
        raise Refusal(422, "must be a picture's bytes in base64", row, field) from None
    try:
        open_picture(path)
    except Exception:  # each of Pillow's decoders raises its own kind of error
        raise Refusal(422, "is damaged or not a picture", row, field) from None
    return str(path)


@dataclass(frozen=True)
class Schema:
    """Describes and checks the requests to one model."""

    model: Model
    max_rows: int

    @cached_property
    def _fields(self) -> dict[str, JsonSchema]:
        """The schema of each column that the model reads."""

        def schema_of(step: Any) -> JsonSchema:
            if step.kind == "vector":
                return {"type": ["array", "null"], "items": _NUMBER, "minItems": step.width, "maxItems": step.width}
            return _SCHEMA_BY_KIND[step.kind]

        return {step.name: schema_of(step) for step in self.model.recipe.steps}

    @cached_property
    def picture_fields(self) -> list[str]:
        return [step.name for step in self.model.recipe.steps if step.kind == "image"]

    @cached_property
    def _row(self) -> JsonSchema:
        id_column = self.model.id_column
        return {
            "type": ["object", "string", "null"] if self.model.takes_text else "object",
            "properties": self._fields | ({id_column: _ID} if id_column else {}),
            "required": list(self._fields),
        }

    @cached_property
    def _options(self) -> dict[str, JsonSchema]:
        """The schema of each field of `SetChoice`. Null is the same as leaving the field out."""
        lowest, highest = (0, 1) if self.model.scorer.gives_probabilities else (-sys.float_info.max, sys.float_info.max)
        return {
            "top_k": {"type": ["integer", "null"], "minimum": 1},
            "threshold": {"type": ["number", "null"], "minimum": lowest, "maximum": highest},
            "sets": {"enum": [*SET_RULES, None]},
        }

    @cached_property
    def document(self) -> JsonSchema:
        """The schema of a request, with those of a `reply` and an `error` under `$defs`."""
        model = self.model
        rows = {"type": "array", "items": self._row, "maxItems": self.max_rows}
        meaning = "probabilities" if model.scorer.gives_probabilities else "scores, which only rank"
        tagged = {
            "id": _ID,
            "labels": {"type": "array", "items": {"enum": list(model.labels)}, "description": "likeliest first"},
            "scores": {"type": "object", "additionalProperties": {"type": "number"}, "description": meaning},
            "known": {"type": "boolean", "description": "whether the row holds anything that the model knows"},
        }
        if model.certainty is not None:
            tagged["review"] = {"type": "boolean", "description": "whether a person should check the row's labels"}
        tagged_row = {"type": "object", "properties": tagged, "required": [name for name in tagged if name != "id"]}
        of_model = {"model": {"type": "string", "description": "the model's id, as `mlcll info` prints it"}}
        error = {"error": {"type": "string"}, "row": {"type": ["integer", "null"]}, "field": _TEXT}
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "properties": {"rows": rows, **self._options},
            "required": ["rows"],
            "additionalProperties": False,
            "$defs": {
                "reply": {"type": "object", "properties": {"rows": {"type": "array", "items": tagged_row}} | of_model},
                "error": {"type": "object", "properties": error | of_model},
            },
        }

    def records(self, body: Any, scratch: Path) -> list[dict[str, Any]]:
        """Check a request against `document` and return its rows, or raise a `Refusal`.

        The rows have the model's spelling of each name. Their pictures become files in `scratch`.
        """
        if not isinstance(body, dict) or not isinstance(body.get("rows"), list):
            raise Refusal(422, 'send an object such as {"rows": [...]}; GET /schema describes it', field="rows")
        rows = body["rows"]
        if len(rows) <= self.max_rows:  # otherwise the request is refused without a look at any row
            rows = [self._as_record(row) for row in rows]
        if fault := find_fault([body | {"rows": rows}], self.document):
            raise self._refusal(fault, rows)
        for number, record in enumerate(rows):
            for place, name in enumerate(self.picture_fields):
                if record[name]:
                    record[name] = _store_picture(record[name], scratch / f"{number}-{place}", number, name)
        return rows

    def set_choice(self, body: dict[str, Any], default: SetChoice) -> SetChoice:
        """Return the rule for sets that a checked request asks for, or `default` if it asks for none."""
        given = {name: body[name] for name in self._options if body.get(name) is not None}
        if not given:
            return default
        choice = SetChoice(**given)
        try:
            choice.check(self.model)
        except MlcllError as error:  # options that are valid alone, but do not go together or with this model
            cause = str(error).replace("--top-k", "top_k").replace("--", "")
            raise Refusal(422, cause, field=next((name for name in given if name in cause), "sets")) from None
        return choice

    def _as_record(self, row: Any) -> Any:
        """Give a row's names the model's spelling, and make an object of a bare text."""
        if self.model.takes_text and not isinstance(row, dict):
            row = dict.fromkeys(self._fields, row)
        return values_of(row, list(self._row["properties"])) if isinstance(row, dict) else row

    def _refusal(self, fault: Fault, rows: list[Any]) -> Refusal:
        if fault.path == ("rows",) and fault.keyword == "maxItems":
            return Refusal(413, f"holds {len(rows)} rows, and the limit is {self.max_rows}", field="rows")
        if fault.path[:2] != ("rows", ITEM):
            return Refusal(422, fault.cause, field=fault.path[0])

        def has_fault_up_to(number: int) -> bool:
            return find_fault(rows[: number + 1], self._row) is not None

        # Rows are checked together, so the first faulty one is found by bisection.
        number = bisect_left(range(len(rows)), True, key=has_fault_up_to)
        row_fault = find_fault([rows[number]], self._row)
        assert row_fault is not None
        if not row_fault.path:
            return Refusal(422, f"must be an object with {listed(self._fields)}", number)
        cause = f"each item {row_fault.cause}" if ITEM in row_fault.path else row_fault.cause
        return Refusal(422, cause, number, row_fault.path[0])
