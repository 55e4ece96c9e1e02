"""The HTTP service of `mlcll serve`, which tags the rows that it is sent."""

import asyncio
import json
import logging
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from http import HTTPStatus
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from mlcll import __version__
from mlcll.tagger.model_file import Model
from mlcll.tagger.predicting import Prediction
from mlcll.tagger.reading import InputTable
from mlcll.tagger.sets import SetChoice
from mlcll.web.schema import Refusal, Schema
from mlcll.web.uploads import Uploads


def _json(content: Any, status: int = 200) -> Response:
    # In ASCII, as an id may hold half of a surrogate pair.
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


class Service:
    """`app` serves the model. Nothing of a request is logged or cached."""

    def __init__(self, model: Model, choice: SetChoice, max_bytes: int, max_rows: int) -> None:
        self._model = model.uncached
        self._choice = choice
        self._uploads = Uploads(max_bytes)
        self._schema = Schema(self._model, max_rows)
        # Requests are tagged one at a time. The work mostly holds the GIL anyway, and this bounds the memory.
        self._worker = ThreadPoolExecutor(1)
        self._turn = asyncio.Lock()
        self._tag([dict.fromkeys(model.recipe.names)], choice)  # loads any encoder, and fails now if it cannot
        limits = {"max_bytes": max_bytes, "max_rows": max_rows}
        health = {"status": "ok", "version": __version__, "labels": model.labels, **limits}

        def constant_route(path: str, content: Any) -> Route:
            async def endpoint(request: Request) -> Response:
                return _json(content)

            return Route(path, endpoint)

        routes = [
            constant_route("/health", health),
            constant_route("/schema", self._schema.document),
            Route("/predict", self._predict, methods=["POST"]),
        ]
        self.app = Starlette(routes=routes, exception_handlers={HTTPException: self._no_route})

    def _tag(self, records: list[dict[str, Any]], choice: SetChoice) -> list[dict[str, Any]]:
        return Prediction(self._model, InputTable(records, "."), choice, warns=False).records()

    def _reply(self, content: bytearray) -> Response:
        try:
            body = json.loads(content)
        except (ValueError, RecursionError) as error:
            place = f" ({error.msg} at character {error.pos})" if isinstance(error, json.JSONDecodeError) else ""
            raise Refusal(400, f"the body is not JSON in UTF-8{place}") from None
        with tempfile.TemporaryDirectory() if self._schema.picture_fields else nullcontext("") as scratch:
            records = self._schema.records(body, Path(scratch))
            choice = self._schema.set_choice(body, self._choice)
            return _json({"rows": self._tag(records, choice)})

    async def _predict(self, request: Request) -> Response:
        try:
            # No form can send this type, and a script on another site may not without asking first.
            if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise Refusal(415, "send the header Content-Type: application/json")
            async with self._uploads.body(request) as content, self._turn:
                if await request.is_disconnected():  # the client left while it waited for its turn
                    raise ClientDisconnect
                return await asyncio.wrap_future(self._worker.submit(self._reply, content))
        except Refusal as refusal:
            response = _json(refusal.body, refusal.status)
            if refusal.status == HTTPStatus.REQUEST_TIMEOUT:
                response.headers["connection"] = "close"
            return response
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception as error:  # only its type and traceback are logged, as its message may quote a row
            where = "".join(traceback.format_tb(error.__traceback__))
            logging.getLogger(__name__).error("A request failed with %s:\n%s", type(error).__name__, where)
            return _json(Refusal(500, "the request failed; the server's log says where").body, 500)

    async def _no_route(self, request: Request, error: Any) -> Response:
        cause = "there are POST /predict, GET /schema and GET /health"
        return _json(Refusal(error.status_code, cause).body, error.status_code)
