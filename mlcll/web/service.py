"""A tagger's HTTP face."""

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
from mlcll.core.errors import MlcllError
from mlcll.tagger.model_file import Model
from mlcll.tagger.predicting import Prediction
from mlcll.tagger.reading import InputTable
from mlcll.tagger.sets import SetChoice
from mlcll.web.schema import OPTIONS, Refusal, Schema, refusal_of_options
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
        # One at a time: the work holds the interpreter for the most part, and memory stays that of one request.
        self._worker = ThreadPoolExecutor(1)
        self._turn = asyncio.Lock()
        self._tag([dict.fromkeys(model.recipe.names)], choice)  # loads any encoder, and fails now if it cannot
        limits = {"max_bytes": max_bytes, "max_rows": max_rows}
        health = {"status": "ok", "version": __version__, "labels": model.labels, **limits}

        def fixed(path: str, content: Any) -> Route:
            async def endpoint(request: Request) -> Response:
                return _json(content)

            return Route(path, endpoint)

        routes = [fixed("/health", health), fixed("/schema", self._schema.document)]
        routes.append(Route("/predict", self._predict, methods=["POST"]))
        self.app = Starlette(routes=routes, exception_handlers={HTTPException: self._no_route})

    def _tag(self, records: list[dict[str, Any]], choice: SetChoice) -> list[dict[str, Any]]:
        return Prediction(self._model, InputTable(records, "."), choice, warns=False).records()

    def _reply(self, content: bytearray) -> Response:
        try:
            body = json.loads(content)
        except (ValueError, RecursionError) as error:
            place = f" ({error.msg} at character {error.pos})" if isinstance(error, json.JSONDecodeError) else ""
            raise Refusal(400, f"the body is not JSON in UTF-8{place}") from None
        with tempfile.TemporaryDirectory() if self._schema.has_pictures else nullcontext("") as scratch:
            records = self._schema.records(body, Path(scratch))
            choice = self._choice
            if given := {name: body[name] for name in OPTIONS if body.get(name) is not None}:
                try:
                    (choice := SetChoice(**given)).check(self._model)
                except MlcllError as error:
                    raise refusal_of_options(error) from None
                except OverflowError:
                    raise Refusal(422, "is too large", field="threshold" if "threshold" in given else "top_k") from None
            return _json({"rows": self._tag(records, choice)})

    async def _predict(self, request: Request) -> Response:
        try:
            # No form can send this type, and a script on another site may not without asking first.
            if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise Refusal(415, "send the header Content-Type: application/json")
            async with self._uploads.body(request) as content, self._turn:
                if await request.is_disconnected():  # it left while it waited
                    raise ClientDisconnect
                return await asyncio.wrap_future(self._worker.submit(self._reply, content))
        except Refusal as refusal:
            response = _json(refusal.body, refusal.status)
            if refusal.status == HTTPStatus.REQUEST_TIMEOUT:
                response.headers["connection"] = "close"
            return response
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception as error:  # its message may quote a row
            where = "".join(traceback.format_tb(error.__traceback__))
            logging.getLogger(__name__).error("A request failed with %s:\n%s", type(error).__name__, where)
            return _json(Refusal(500, "the request failed; the server's log says where").body, 500)

    async def _no_route(self, request: Request, error: Any) -> Response:
        cause = "there are POST /predict, GET /schema and GET /health"
        return _json(Refusal(error.status_code, cause).body, error.status_code)
