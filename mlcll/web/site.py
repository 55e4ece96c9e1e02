"""The pages, and the requests that their scripts make."""

import io
import mimetypes
import tempfile
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from mlcll.asking.choice import Item, Screen
from mlcll.asking.history import Change
from mlcll.asking.refitter import Refitter
from mlcll.asking.session import Session
from mlcll.core.errors import MlcllError
from mlcll.core.templates import templates
from mlcll.evidence.judgements import REPLIES, Reply
from mlcll.features.pictures import open_picture
from mlcll.web.guard import Guard
from mlcll.web.link import log_key
from mlcll.web.progress import progress

# Windows' registry may call a script plain text, which a browser will not run.
for _type, _ending in (("text/javascript", ".js"), ("text/css", ".css"), ("image/svg+xml", ".svg")):
    mimetypes.add_type(_type, _ending)

_PATIENCE = 3.0  # seconds that a page waits for a refit before it shows what there is
_FOUND_ROWS = 20
_THUMBNAIL_SIDE, _JPEG_QUALITY = 160, 92
_LONGEST_REQUEST_NAME, _RAREST_DRAW = 64, 10**15


def _number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _request_names(names: Any) -> list[str]:
    def is_name(name: Any) -> bool:
        return isinstance(name, str) and name.isprintable() and len(name) <= _LONGEST_REQUEST_NAME

    if not isinstance(names, list) or not all(map(is_name, names)):
        raise HTTPException(400, f"A request's name must be a text of at most {_LONGEST_REQUEST_NAME} characters.")
    return names


def _questions(body: dict[str, Any]) -> list[dict[str, Any]]:
    """A body is about one question, or lists a screen's `questions`, which share its other keys."""
    questions = body.get("questions", [{}])
    if not isinstance(questions, list) or not all(isinstance(own, dict) for own in questions):
        raise HTTPException(400, "questions must be a list of objects.")
    return [body | own for own in questions]


class Site:
    """`app` serves a session that has a log."""

    def __init__(self, session: Session, refitter: Refitter, secret: str) -> None:
        assert session.log is not None
        self._session, self._refitter, self._table = session, refitter, Path(str(session.data.cells.sheet.path))
        # Answers that a browser keeps are for this log alone, whichever is served at the same address later.
        self._log_key = log_key(session.log.path)
        self._page_values = {"table": self._table.name, "log": session.log.path.name, "log_key": self._log_key}
        routes = [
            Route("/", self._ask),
            Route("/progress", self._progress),
            Route("/next", self._next, methods=["POST"]),
            Route("/answer", self._answer, methods=["POST"]),
            Route("/search", self._search, methods=["POST"]),
            Route("/withdrawn", self._withdrawn, methods=["POST"]),
            Route("/give-back", self._give_back, methods=["POST"]),
            Route("/picture/{row:int}", self._picture),
            Route("/model", self._model),
            Route("/predictions", self._predictions),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ]
        handlers = {MlcllError: lambda request, error: PlainTextResponse(str(error), 500)}
        guard = Middleware(Guard, secret=secret)
        self.app = Starlette(
            routes=[Mount(f"/{secret}", routes=routes)], middleware=[guard], exception_handlers=handlers
        )

    def _render(self, name: str, **values: Any) -> Response:
        return HTMLResponse(templates(__package__).get_template(name).render(self._page_values | values))

    def _ask(self, request: Request) -> Response:
        labels = list(zip(self._session.data.labels, self._session.data.descriptions, strict=True))
        return self._render("ask.html", labels=labels, has_screens=self._session.per_row > 1 and len(labels) > 1)

    def _progress(self, request: Request) -> Response:
        is_current = self._refitter.catch_up(_PATIENCE)
        values = progress(self._session, _number(request, "label"), _number(request, "page") or 1)
        return self._render("progress.html", is_current=is_current, failure=self._refitter.failure, **values)

    async def _body(self, request: Request) -> dict[str, Any]:
        try:
            body = await request.json()
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise HTTPException(400, "Send a JSON object.")
        if body.get("log", self._log_key) != self._log_key:
            raise HTTPException(409, "This address serves another log than it did when the page was opened.")
        return body

    def _item(self, body: dict[str, Any]) -> Item:
        one_in = body.get("one_in", 0)
        if type(one_in) is not int or not 0 <= one_in < _RAREST_DRAW:
            raise HTTPException(400, "one_in must be as it was in the question.")
        try:
            return Item(*self._session.rows.require(str(body.get("id")), str(body.get("label"))), one_in)
        except MlcllError as error:
            raise HTTPException(400, str(error)) from None

    def _change(self, body: dict[str, Any]) -> Change:
        item, word, (name,) = self._item(body), body.get("answer"), _request_names([body.get("request", "")])
        if word not in (*REPLIES, "undo"):
            raise HTTPException(400, "The answer must be yes, no, skip or undo.")
        withdraws = _request_names(body["withdraws"]) if "withdraws" in body else None
        return Change(Reply(item.row, item.label, word, item.one_in, name), withdraws)

    def _shown(self, screen: Screen) -> dict[str, Any]:
        rows = self._session.rows
        asked = list(map(rows.question, screen))
        cells = [{"name": name, "kind": rows.kinds[name], "value": cell} for name, cell in asked[0].cells.items()]
        questions = [{"label": own.label, "one_in": own.one_in} for own in asked]
        return {"id": asked[0].id, "row": screen[0].row, "cells": cells, "questions": questions}

    def _status(self, screen: Screen) -> dict[str, Any]:
        shown = self._shown(screen) if screen else None
        return {"screen": shown, "answers": self._session.n_answers, "refits": self._refitter.refits}

    def _wait_for_screen(self) -> dict[str, Any]:
        screen, is_current = self._session.take(), True
        if not screen:
            is_current = self._refitter.catch_up(_PATIENCE)
            screen = self._session.take()
        if not screen and self._refitter.failure:
            raise MlcllError(f"no more questions can be chosen ({self._refitter.failure})")
        return self._status(screen) | {"done": not screen and is_current}

    async def _next(self, request: Request) -> Response:
        await self._body(request)
        return JSONResponse(await run_in_threadpool(self._wait_for_screen))

    async def _answer(self, request: Request) -> Response:
        body = await self._body(request)
        changes = list(map(self._change, _questions(body)))
        if len({reply[:2] for reply, _ in changes}) < len(changes):
            raise HTTPException(400, "A question is there twice.")
        # On the event loop: the write is brief, and a hand-over to a thread would wait its turn behind a refit.
        self._session.record(changes)
        self._refitter.notice_answer()
        undone = [Item(reply.row, reply.label, reply.one_in) for reply, _ in changes if reply.word == "undo"]
        return JSONResponse(self._status(undone or (self._session.take() if body.get("next") else [])))

    async def _search(self, request: Request) -> Response:
        body = await self._body(request)
        try:
            label = self._session.rows.label_number(str(body["label"])) if body.get("label") else None
        except MlcllError as error:
            raise HTTPException(400, str(error)) from None
        screens = await run_in_threadpool(self._session.search, str(body.get("query", "")), _FOUND_ROWS, label)
        return JSONResponse({"screens": list(map(self._shown, screens))})

    async def _withdrawn(self, request: Request) -> Response:
        names = _request_names((await self._body(request)).get("requests"))
        return JSONResponse({"withdrawn": self._session.withdrawn(names)})

    async def _give_back(self, request: Request) -> Response:
        self._session.give_back([self._item(own)[:2] for own in _questions(await self._body(request))])
        return Response(status_code=204)

    def _picture(self, request: Request) -> Response:
        """Decoded and written anew, so that nothing but a picture is ever sent, in a form that browsers show."""
        path = self._session.rows.picture(request.path_params["row"], request.query_params.get("column", ""))
        if path is None:
            raise HTTPException(404)
        try:
            picture, content = open_picture(path), io.BytesIO()
        except OSError:  # it has gone since the table was read
            raise HTTPException(404) from None
        if "small" in request.query_params:
            picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        picture.save(content, "JPEG", quality=_JPEG_QUALITY)
        return Response(content.getvalue(), media_type="image/jpeg")

    def _download(self, path: Path, media_type: str) -> Response:
        disposition = {"content-disposition": f'attachment; filename="{path.name}"'}
        return Response(path.read_bytes(), headers=disposition, media_type=media_type)

    def _model(self, request: Request) -> Response:
        with tempfile.TemporaryDirectory() as folder:
            self._session.tagger().save(path := Path(folder, "tagger.mlcll"))
            return self._download(path, "application/octet-stream")

    def _predictions(self, request: Request) -> Response:
        options = self._session.data.options
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "predictions.csv")
            self._session.tagger().predict(self._table, decimal=options.decimal, encoding=options.encoding, out=path)
            return self._download(path, "text/csv")
