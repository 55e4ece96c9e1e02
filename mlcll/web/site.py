"""The pages, and the requests that their scripts make."""

import hashlib
import mimetypes
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from mlcll.asking.choice import Item, Screen
from mlcll.asking.consequences import summary
from mlcll.asking.history import Change
from mlcll.asking.session import Session
from mlcll.asking.workspace import Workspace
from mlcll.core.errors import MlcllError
from mlcll.core.templates import templates
from mlcll.web import bodies, downloads
from mlcll.web.bodies import Body
from mlcll.web.guard import Guard
from mlcll.web.link import log_key
from mlcll.web.progress import AnswerFilter, labels_page, progress

# Windows' registry may call a script plain text, which a browser will not run.
for _type, _ending in (("text/javascript", ".js"), ("text/css", ".css"), ("image/svg+xml", ".svg")):
    mimetypes.add_type(_type, _ending)

_PATIENCE = 3.0  # seconds that a page waits for a refit before it shows what there is
_FOUND_ROWS = 20  # the most that a search gives
_MOST_DETAILS = 200  # the most cells of a row that are shown


def _number(request: Request, name: str) -> int | None:
    """Return a whole number from the query string, or None if it has none by this name."""
    text = request.query_params.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


class Site:
    """`app` serves a workspace that has a log. Answers from a browser that gives no name are credited to `source`."""

    def __init__(self, workspace: Workspace, secret: str, source: str = "", needs_names: bool = False) -> None:
        log = workspace.session.log
        sheets = workspace.session.data.cells.sheets
        assert log is not None
        self._workspace = workspace
        self._source = source
        self._needs_names = needs_names
        # Answers that a browser keeps are for this log alone, whichever is served at the same address later.
        self._log_key = log_key(log.path)
        table = ", ".join(Path(str(sheet.path)).name for sheet in sheets)
        self._page_values = {"table": table, "log": log.path.name, "log_key": self._log_key, "source": source}
        posts = {
            "next": self._next,
            "answer": self._answer,
            "search": self._search,
            "withdrawn": self._withdrawn,
            "give-back": self._give_back,
            "recall": self._recall,
            "edit-label": self._edit_label,
        }
        files = {
            "picture/{row:int}": downloads.picture,
            "model": downloads.model,
            "predictions": downloads.predictions,
            "labelled": downloads.labelled_table,
        }
        routes = [
            Route("/", self._ask),
            Route("/progress", self._progress),
            Route("/labels", self._labels),
            Route("/encoding", lambda request: PlainTextResponse(self._workspace.refitter.encoding)),
            *(Route(f"/{name}", self._posted(handler), methods=["POST"]) for name, handler in posts.items()),
            *(Route(f"/{name}", self._served(handler)) for name, handler in files.items()),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ]
        handlers = {MlcllError: lambda request, error: PlainTextResponse(str(error), 500)}
        inner = Starlette(routes=routes, exception_handlers=handlers)
        inner.router.redirect_slashes = False  # its redirects would drop the secret and any prefix
        self.app = Guard(inner, secret)

    @property
    def _session(self) -> Session:
        return self._workspace.session

    @property
    def _edition(self) -> str:
        """A hash of the labels, by which an open page notices that they have changed."""
        data = self._session.data
        groups = data.structure.groups.tolist() if data.structure else []
        return hashlib.sha256(
            repr((data.labels, data.descriptions, data.lineage.revision, *groups)).encode()
        ).hexdigest()[:12]

    def _served(self, handler: Callable[[Session, Request], Response]) -> Callable[[Request], Response]:
        return lambda request: handler(self._session, request)

    def _posted(self, handler: Callable[[Body], Awaitable[Any]]) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            try:
                body = await request.json()
            except (ValueError, RecursionError):
                body = None
            if not isinstance(body, dict):
                raise HTTPException(400, "Send a JSON object.")
            if body.get("log", self._log_key) != self._log_key:
                raise HTTPException(409, "This address serves another log than it did when the page was opened.")
            return JSONResponse(await handler(body))

        return endpoint

    def _render(self, name: str, request: Request, **values: Any) -> Response:
        is_proxied = (
            request.url.hostname not in ("127.0.0.1", "localhost", "::1") or "x-forwarded-for" in request.headers
        )
        values |= {"needs_name": self._needs_names or is_proxied, "edition": self._edition}
        values["encoding"] = self._workspace.refitter.encoding
        values["revision"] = self._session.data.lineage.revision
        return HTMLResponse(templates(__package__).get_template(name).render(self._page_values | values))

    def _ask(self, request: Request) -> Response:
        labels = [self._session.rows.question(Item(0, label)) for label in range(len(self._session.data.labels))]
        return self._render(
            "ask.html", request, labels=labels, has_screens=self._session.per_row > 1 and len(labels) > 1
        )

    def _progress(self, request: Request) -> Response:
        refitter = self._workspace.refitter
        query = request.query_params.get("find", "")
        is_current = refitter.catch_up(_PATIENCE, with_review=True)
        values = progress(self._session, AnswerFilter(_number(request, "label"), query, _number(request, "page") or 1))
        return self._render("progress.html", request, is_current=is_current, failure=refitter.failure, **values)

    def _labels(self, request: Request) -> Response:
        last_edit = self._workspace.last_edit
        return self._render(
            "labels.html", request, last_edit=last_edit and summary(last_edit), **labels_page(self._session)
        )

    def _shown(self, screen: Screen) -> Body:
        """Return a screen as the page's script takes it."""
        rows = self._session.rows
        asked = list(map(rows.question, screen))
        cells = [{"name": name, "kind": rows.kinds[name], "value": cell} for name, cell in asked[0].cells.items()]
        if (hidden := len(cells) - _MOST_DETAILS) > 0:
            cells[_MOST_DETAILS:] = [{"name": "more", "kind": "detail", "value": f"{hidden} columns are not shown"}]
        questions = [{"label": question.label, "one_in": question.one_in} for question in asked]
        return {"id": asked[0].id, "row": screen[0].row, "cells": cells, "questions": questions}

    def _status(self, screen: Screen) -> Body:
        refitter = self._workspace.refitter
        return {
            "answers": self._session.history.n_answers,
            "refits": refitter.refits,
            "failure": refitter.failure,
            "screen": self._shown(screen) if screen else None,
            "edition": self._edition,
        }

    def _is_stale(self, body: Body) -> bool:
        """Whether the labels have changed since the page that sent this was opened."""
        return body.get("edition", self._edition) != self._edition

    def _wait_for_screen(self, source: str) -> Body:
        session = self._session
        refitter = self._workspace.refitter
        screen = session.dispatcher.take(source)
        is_current = True
        if not screen and not session.fitting.has_all_in_play and refitter.encoding_failure:
            raise MlcllError(f"no more questions can be chosen ({refitter.encoding_failure})")
        if not screen:
            is_current = refitter.catch_up(_PATIENCE)
            screen = session.dispatcher.take(source)
        if not screen and refitter.failure:
            raise MlcllError(f"no more questions can be chosen ({refitter.failure})")
        if session is not self._session:  # the labels changed meanwhile
            return self._status([])
        return self._status(screen) | {
            "done": not screen and is_current and session.fitting.has_all_in_play,
            "out": session.dispatcher.n_on_loan,
        }

    async def _next(self, body: Body) -> Body:
        if self._is_stale(body):
            return self._status([])
        return await run_in_threadpool(self._wait_for_screen, bodies.source(body, self._source))

    def _earlier_change(self, body: Body) -> Change:
        """Read a reply that was given before the labels changed."""
        data = self._session.data
        label = str(body.get("label"))
        revision = body.get("revision", data.lineage.revision)
        if type(revision) is not int or not data.lineage.find(label, revision):
            raise HTTPException(400, f"The label {label!r} is gone, so its answer was not saved.")
        # Any current label will do here, since `asked_as` takes its place.
        change = bodies.change({"added": False} | body | {"label": data.labels[0]}, self._session, self._source)
        return change._replace(asked_as=(label, revision))

    def _is_about_earlier_labels(self, body: Body) -> bool:
        lineage = self._session.data.lineage
        if body.get("revision", lineage.revision) != lineage.revision:
            return True
        return any(lineage.is_retired(str(question.get("label"))) for question in bodies.questions(body))

    async def _record_earlier(self, body: Body) -> Body:
        history = self._session.history
        unseen = [question for question in bodies.questions(body) if not history.has_seen(str(question.get("request")))]
        await run_in_threadpool(self._workspace.record_earlier, [self._earlier_change(question) for question in unseen])
        return self._status([])

    def _record(self, body: Body) -> Body:
        """Record a screen's replies. The status holds the questions that were undone, or the next screen if wanted."""
        session = self._session
        changes = [bodies.change(question, session, self._source) for question in bodies.questions(body)]
        replies = [change.reply for change in changes]
        if len({(reply.row, reply.label) for reply in replies}) < len(replies):
            raise HTTPException(400, "A question is there twice.")
        session.record(changes)
        self._workspace.refitter.notice_answer()
        undone = [reply for reply in replies if reply.word == "undo" and not reply.is_added]
        screen = [Item(reply.row, reply.label, reply.one_in) for reply in undone]
        if not screen and body.get("next") and not self._is_stale(body):
            screen = session.dispatcher.take(bodies.source(body, self._source))
        return self._status(screen)

    async def _answer(self, body: Body) -> Body:
        lock = self._workspace.lock
        if not lock.acquire(blocking=False):  # a label is being changed
            await run_in_threadpool(lock.acquire)
        try:
            if self._is_about_earlier_labels(body):
                return await self._record_earlier(body)
            # This stays on the event loop: the write is brief, and a thread would wait its turn behind a refit.
            return self._record(body)
        finally:
            lock.release()

    async def _search(self, body: Body) -> Body:
        if self._is_stale(body):
            return self._status([])
        try:
            label = self._session.rows.label_number(str(body["label"])) if body.get("label") else None
        except MlcllError as error:
            raise HTTPException(400, str(error)) from None
        screens = await run_in_threadpool(self._session.search, str(body.get("query", "")), _FOUND_ROWS, label)
        return {"screens": list(map(self._shown, screens))}

    async def _withdrawn(self, body: Body) -> Body:
        return {"withdrawn": self._session.history.withdrawn(bodies.request_names(body.get("requests")))}

    async def _give_back(self, body: Body) -> Body:
        session = self._session
        session.dispatcher.give_back([bodies.item(question, session.rows).cell for question in bodies.questions(body)])
        return {}

    async def _recall(self, body: Body) -> Body:
        self._session.dispatcher.recall()
        return {}

    async def _edit_label(self, body: Body) -> Body:
        if self._is_stale(body):
            raise HTTPException(400, "The labels have changed since this page was opened. Reload it.")
        try:
            if body.get("preview"):
                return {"consequences": self._workspace.preview(bodies.label_edit(body))}
            await run_in_threadpool(self._workspace.edit_label, bodies.label_edit(body))
        except MlcllError as error:
            raise HTTPException(400, str(error)) from None
        return {}
