"""Reading the JSON that the page's scripts send. Anything malformed gets status 400."""

from typing import Any

from starlette.exceptions import HTTPException

from mlcll.asking.choice import Item
from mlcll.asking.history import Change
from mlcll.asking.rows import Rows
from mlcll.asking.session import Session, source_name
from mlcll.core.errors import MlcllError
from mlcll.evidence.judgements import REPLIES, Reply
from mlcll.evidence.label_edits import LabelEdit

Body = dict[str, Any]
_LONGEST_REQUEST_NAME = 64
_RAREST_DRAW = 10**15  # the bound on a spot check's `one_in`


def request_names(names: Any) -> list[str]:
    """Check a list of the names that a browser gives to its replies, and return it."""

    def is_name(name: Any) -> bool:
        return isinstance(name, str) and name.isprintable() and len(name) <= _LONGEST_REQUEST_NAME

    if not isinstance(names, list) or not all(map(is_name, names)):
        raise HTTPException(400, f"A request's name must be a text of at most {_LONGEST_REQUEST_NAME} characters.")
    return names


def questions(body: Body) -> list[Body]:
    """Return a body for each question. A body is about one question, or lists `questions` that share its other keys."""
    entries = body.get("questions", [{}])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise HTTPException(400, "questions must be a list of objects.")
    return [body | entry for entry in entries]


def source(body: Body, default: str) -> str:
    try:
        return source_name(body.get("source") or default)
    except MlcllError as error:
        raise HTTPException(400, str(error)) from None


def item(body: Body, rows: Rows) -> Item:
    one_in = body.get("one_in", 0)
    if type(one_in) is not int or not 0 <= one_in < _RAREST_DRAW:
        raise HTTPException(400, "one_in must be as it was in the question.")
    try:
        return Item(*rows.require(str(body.get("id")), str(body.get("label"))), one_in)
    except MlcllError as error:
        raise HTTPException(400, str(error)) from None


def change(body: Body, session: Session, default_source: str) -> Change:
    """Read one reply. Unless it says otherwise, its label counts as `added` if its row was shown without it."""
    asked = item(body, session.rows)
    word = body.get("answer")
    (request,) = request_names([body.get("request", "")])
    if word not in (*REPLIES, "undo"):
        raise HTTPException(400, "The answer must be yes, no, skip or undo.")
    withdraws = request_names(body["withdraws"]) if "withdraws" in body else None
    is_added = body.get("added", session.dispatcher.is_volunteered(asked.row, asked.label))
    if not isinstance(is_added, bool):
        raise HTTPException(400, "added must be true or false.")
    reply = Reply(asked.row, asked.label, word, asked.one_in, request, source(body, default_source), is_added)
    return Change(reply, withdraws)


def label_edit(body: Body) -> LabelEdit:
    lists = [body.get(key, []) for key in LabelEdit._fields[1:]]
    if not all(isinstance(texts, list) and all(isinstance(text, str) for text in texts) for texts in lists):
        raise HTTPException(400, "labels, names and descriptions must be lists of texts.")
    return LabelEdit(str(body.get("action")), *lists)
