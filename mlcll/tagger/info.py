"""What a model is and how it was made, as text, as plain values or as a model card."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from mlcll.core.layout import aligned
from mlcll.features.steps import EmbeddingStep
from mlcll.tagger.model_file import Model
from mlcll.tagger.provenance import Step, input_name
from mlcll.validation.answer_metrics import Measured

JSON_FORMAT = "mlcll-info"
JSON_VERSION = 1
_NO_RECORD = "This model was saved by a release that kept no record of how it was made."
_MARKDOWN_SIGNS = re.compile(r"[\\`*_{}\[\]<>|#&!~$@]|:(?=//)|(?<=www)\.")


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _as_markdown(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", _printable(text))


def _step_values(step: Step) -> dict[str, Any]:
    values = dataclasses.asdict(step)
    return values | {"versions": dict(step.versions), "inputs": list(values["inputs"]), "findings": list(step.findings)}


def _step_lines(step: Step) -> Iterator[tuple[str, str]]:
    yield "command", step.command
    yield "date", step.date
    if step.based_on:
        yield "from model", step.based_on
    for given in step.inputs:
        yield given.role.replace("_", " "), f"{given.name}, SHA-256 {given.sha256 or 'unknown'}"
    yield "versions", ", ".join(map(" ".join, step.versions))
    yield from (("found", line) for finding in step.findings for line in finding.splitlines())


class Info:
    """A model's record, from `Tagger.info`. Print it for text."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def _columns(self) -> dict[str, str]:
        kinds = {step.name: step.kind for step in self._model.recipe.steps}
        return {name: "text" if kind == "embedding" else kind for name, kind in kinds.items()}

    def _encoders(self) -> list[dict[str, str]]:
        encoders = {}
        for step in self._model.recipe.steps:
            if isinstance(step, EmbeddingStep):
                name, revision = (step.fitted_with or (step.encoder, step.revision))[:2]
                is_folder = revision.startswith("sha256:") or not revision
                encoders[name] = {
                    "name": input_name(name) if is_folder else name,
                    "revision": revision,
                    "runtime": step.runtime,
                    "precision": step.precision,
                }
        return list(encoders.values())

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, as `mlcll info --json` prints them. What was not recorded is None."""
        model = self._model
        values = {
            "format": JSON_FORMAT,
            "version": JSON_VERSION,
            "id": model.id or None,
            "method": model.method,
            "labels": list(model.labels),
            "columns": self._columns(),
            "encoders": self._encoders(),
            "promise": model.promise or None,
        }
        if not (record := model.provenance):
            return values | dict.fromkeys(("fit", "seed", "settings", "evidence", "check", "estimate", "later_steps"))
        return values | {
            "fit": _step_values(record.fit),
            "seed": record.seed,
            "settings": dict(record.settings),
            "evidence": dict(record.evidence),
            "check": dict(record.check) or None,
            "estimate": {name: Measured(*interval)._asdict() for name, interval in record.estimate} or None,
            "later_steps": list(map(_step_values, record.later_steps)),
        }

    def _model_lines(self) -> Iterator[tuple[str, str]]:
        model = self._model
        yield "id", model.id or "none until it is saved and loaded"
        yield "method", model.method
        yield "labels", ", ".join(model.labels)
        yield "reads", ", ".join(f"{name} ({kind})" for name, kind in self._columns().items())
        for encoder in self._encoders():
            yield "encoder", "{name} at {revision}, under {runtime} in {precision}".format(**encoder)
        if model.promise:
            yield "promise", model.promise
        if not model.provenance:
            yield "record", _NO_RECORD

    def _sections(self) -> Iterator[tuple[str, list[tuple[str, str]]]]:
        yield "The model", list(self._model_lines())
        if record := self._model.provenance:
            evidence = ", ".join(f"{count} {kind.replace('_', ' ')}" for kind, count in record.evidence if count)
            details = [("seed", str(record.seed)), *record.settings, ("evidence", evidence)]
            lines = list(_step_lines(record.fit))
            yield "How it was fitted", [*lines[:2], *details, *lines[2:]]
            yield from (("Afterwards", list(_step_lines(step))) for step in record.later_steps)

    def __str__(self) -> str:
        return "\n\n".join(
            f"{title}:\n{aligned([('', *map(_printable, line)) for line in lines])}"
            for title, lines in self._sections()
        )

    def card(self) -> str:
        """Return a model card in Markdown."""
        parts = ["# Model card", "A tagger made with mlcll. It gives each row a set of the labels below."]
        for title, lines in self._sections():
            items = (f"- **{_as_markdown(name.capitalize())}:** {_as_markdown(value)}" for name, value in lines)
            parts += [f"## {title}", "\n".join(items)]
        limits = "Any figures above hold for rows like those of the inputs, and for labels as those inputs use them."
        return "\n\n".join([*parts, "## Limits", limits])
