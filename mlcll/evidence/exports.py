"""Reading the JSON exports of Prodigy and Label Studio as files of answers."""

import json
from typing import Any

from mlcll.core.errors import file_error, listed, warn
from mlcll.evidence.answer_file import Answer, AnswerFile, WholeSet
from mlcll.evidence.label_cells import path_names
from mlcll.tables.cells import column_key
from mlcll.tables.formats import json_lines
from mlcll.tables.text import InputFile

_LABEL_CONTROLS = ("choices", "taxonomy")


def _task_id(id_column: str, *records: Any) -> str:
    """Return the row's id from the first of these dictionaries that has one, or else an empty string."""
    for key in (id_column, "id"):
        for record in (record for record in records if isinstance(record, dict)):
            for name, value in record.items():
                if column_key(name) == column_key(key) and value is not None:
                    return str(value)
    return ""


def _option_label(option: dict[str, Any], n_options: int) -> Any:
    """Return the label that a Prodigy option stands for: its id, or its text if the id is just a counter."""
    is_counter = isinstance(option["id"], int) or option["id"] in map(str, range(n_options + 1))
    return option.get("text", option["id"]) if is_counter else option["id"]


def _add_prodigy_task(file: AnswerFile, place: str | int, task: dict[str, Any], id_column: str) -> None:
    reply = task.get("answer")
    line = json.dumps(task, sort_keys=True)
    meta = task.get("meta")
    if "options" not in task and ("label" not in task or "answer" not in task):
        raise file.error(place, "the task has neither `label` and `answer`, nor `options`")
    if not (row_id := _task_id(id_column, task, meta)):
        # Prodigy's CSV loader keeps only the columns text, label and meta.
        row_id = str(meta.get("meta", "")) if isinstance(meta, dict) else ""
        if isinstance(task.get("text"), str):
            file.texts[place] = task["text"]
            row_id = row_id or "?"
    if not row_id:
        raise file.error(place, f"the task has no key {id_column!r}, 'id' or 'text' to join it to the table")
    who = str(task.get("_annotator_id") or task.get("_session_id") or "")
    if "options" not in task:
        file.add(Answer(place, row_id, str(task["label"]), file.reply(place, reply), source=who), line)
    elif reply == "accept":  # a rejected or ignored choice task says nothing certain about any one option
        for option in task["options"]:
            label = _option_label(option, len(task["options"]))
            file.add(
                Answer(place, row_id, str(label), option["id"] in task.get("accept", ()), source=who), (line, label)
            )


class _LabelStudio:
    """Collects Label Studio's annotations. A label in a tree can be named only once all paths are known."""

    def __init__(self, file: AnswerFile, id_column: str) -> None:
        self._file = file
        self._id_column = id_column
        self._sets: list[tuple[str | int, str, list[tuple[str, ...]], str, str]] = []
        self._controls: set[str] = set()
        self._n_unused = 0

    def add_task(self, place: str | int, task: dict[str, Any]) -> None:
        for number, annotation in enumerate(task["annotations"]):
            results = [result for result in annotation.get("result", ()) if result.get("type") in _LABEL_CONTROLS]
            if annotation.get("was_cancelled"):
                continue
            if annotation.get("result") and not results:
                self._n_unused += 1
                continue
            # The task's own `id` is Label Studio's counter, not the table's.
            if not (row_id := _task_id(self._id_column, task["data"])):
                raise self._file.error(place, f"the task has no key {self._id_column!r} or 'id' in its data")
            self._controls |= {str(result.get("from_name")) for result in results}
            chosen = (choice for result in results for choice in result["value"][result["type"]])
            paths = [tuple(map(str, choice if isinstance(choice, list) else [choice])) for choice in chosen]
            who = annotation.get("completed_by") or ""
            who = str(who.get("email") or who.get("id", "") if isinstance(who, dict) else who)
            self._sets.append((place, row_id, paths, str(annotation.get("id", (number, annotation))), who))

    def finish(self) -> None:
        """Add the collected annotations to the file, and warn of any that could not be used."""
        names = path_names(path for _, _, paths, *_ in self._sets for path in paths)
        for place, row_id, paths, *details in self._sets:
            self._file.sets.append(WholeSet(place, row_id, [names[path] for path in paths], *details))
        if self._n_unused:
            cause = f"{self._n_unused} annotations hold no `choices` or `taxonomy` result"
            if not any(whole.labels for whole in self._file.sets):
                raise file_error(self._file.path, f"{cause}, so nothing in it can be used")
            warn(f"{self._file.path}: {cause}, and were left out")
        if len(self._controls) > 1:
            warn(f"{self._file.path}: the choices of {listed(sorted(self._controls))} were read as one list of labels")


def read_export(source: InputFile, id_column: str) -> AnswerFile:
    """Read a JSON or JSON Lines file, each of whose tasks may come from either tool."""
    file = AnswerFile(source.path, source.encoding)
    is_list = json_lines.is_one_list(source)
    label_studio = _LabelStudio(file, id_column)
    for number, task in json_lines.values(source):
        place = f"task {number}" if is_list else number
        try:
            if "annotations" in task and "data" in task:
                label_studio.add_task(place, task)
            elif "annotation_id" in task and "answer" not in task:
                raise file_error(
                    file.path,
                    "is Label Studio's JSON-MIN, which is a table: give it as one, with --true-labels and the name of "
                    "its choices, or export JSON for --answers",
                )
            else:
                _add_prodigy_task(file, place, task, id_column)
        except (TypeError, KeyError, AttributeError, IndexError):
            raise file.error(place, "this is not a task as Prodigy or Label Studio's JSON export writes it") from None
    label_studio.finish()
    return file
