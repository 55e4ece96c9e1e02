"""The optional fields of a request, on which "OpenAI-compatible" servers disagree. See docs/language-models.md."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

_REPLY_FORMS = "json_schema", "json_object", "text"  # from the strictest
_ABOUT_THE_FORM = re.compile(r"response.?format|json.?(schema|object|mode)|structured output|grammar", re.IGNORECASE)
_NOT_IN_A_STRICT_ENUM = re.compile(r'["\\]')


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def labels_schema(labels: Sequence[str]) -> dict[str, Any]:
    label: dict[str, Any] = {"type": "string"}
    if not any(map(_NOT_IN_A_STRICT_ENUM.search, labels)):
        label["enum"] = list(labels)
    return object_schema({"labels": {"type": "array", "items": label}})


@dataclass(frozen=True)
class Dialect:
    """The optional fields to send. The defaults are those that most servers obey.

    A server that ignores a field does not say so, but one that rejects it does, and `after` then drops it.
    """

    length_field: str = "max_tokens"
    sets_temperature: bool = True
    reply_form: str = _REPLY_FORMS[0]

    def fields(self, schema: dict[str, Any], max_tokens: int) -> dict[str, Any]:
        fields: dict[str, Any] = {self.length_field: max_tokens}
        if self.sets_temperature:
            fields["temperature"] = 0
        if self.reply_form == "json_schema":
            named_schema = {"name": "labels", "strict": True, "schema": schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": named_schema}
        elif self.reply_form == "json_object":
            fields["response_format"] = {"type": "json_object"}
        return fields

    def after(self, complaint: str) -> "Dialect":
        """Return this dialect without the field that a server's error names, or unchanged if it names none."""
        if "max_completion_tokens" in complaint and self.length_field == "max_tokens":
            return replace(self, length_field="max_completion_tokens")
        if "temperature" in complaint.lower() and self.sets_temperature:
            return replace(self, sets_temperature=False)
        if _ABOUT_THE_FORM.search(complaint) and self.reply_form != _REPLY_FORMS[-1]:
            return replace(self, reply_form=_REPLY_FORMS[_REPLY_FORMS.index(self.reply_form) + 1])
        return self
