"""The HTTP service of `mlcll serve`, which tags the rows that it is sent."""

import asyncio
import json
import logging
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from http import HTTPStatus
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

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
from mlcll.web.batching import Batcher
from mlcll.web.schema import Refusal, Schema
from mlcll.web.uploads import Uploads

_MOST_BYTES_A_BATCH = 32_000


class _Job(NamedTuple):
    """A request that has been checked."""

    records: list[dict[str, Any]]
    choice: SetChoice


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
        self._batcher = Batcher(self._replies, _MOST_BYTES_A_BATCH)
        self._tag([dict.fromkeys(model.recipe.names)], choice)  # loads any encoder, and fails now if it cannot
        limits = {"max_bytes": max_bytes, "max_rows": max_rows}
        fitted = model.provenance and model.provenance.fit.date
        health = {"status": "ok", "version": __version__, "model": model.id, "fitted": fitted, "labels": model.labels}

        def constant_route(path: str, content: Any) -> Route:
            async def endpoint(request: Request) -> Response:
                return _json(content)

            return Route(path, endpoint)

        routes = [
            constant_route("/health", health | limits),
            constant_route("/schema", self._schema.document),
            Route("/predict", self._predict, methods=["POST"]),
        ]
        self.app = Starlette(routes=routes, exception_handlers={HTTPException: self._no_route})

    def _tag(self, records: list[dict[str, Any]], choice: SetChoice) -> list[dict[str, Any]]:
        return Prediction(self._model, InputTable(records, "."), choice, warns=False).records()

    def _reply(self, content: dict[str, Any], status: int = 200) -> Response:
        return _json(content | {"model": self._model.id}, status)

    def _failure(self, error: Exception) -> Response:
        if isinstance(error, Refusal):
            return self._reply(error.body, error.status)
        # Only its type and traceback are logged, as its message may quote a row.
        where = "".join(traceback.format_tb(error.__traceback__))
        logging.getLogger(__name__).error("A request failed with %s:\n%s", type(error).__name__, where)
        return self._failure(Refusal(500, "the request failed; the server's log says where"))

    def _read(self, content: bytearray, scratch: ExitStack) -> _Job:
        try:
            body = json.loads(content)
        except (ValueError, RecursionError) as error:
            place = f" ({error.msg} at character {error.pos})" if isinstance(error, json.JSONDecodeError) else ""
            raise Refusal(400, f"the body is not JSON in UTF-8{place}") from None
        folder = scratch.enter_context(tempfile.TemporaryDirectory()) if self._schema.picture_fields else ""
        return _Job(self._schema.records(body, Path(folder)), self._schema.set_choice(body, self._choice))

    def _with_ids(self, records: list[dict[str, Any]], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        name = self._model.id_column
        if not (name and any(name in record for record in records)):
            return rows
        return [{"id": record.get(name)} | row for record, row in zip(records, rows, strict=True)]

    def _tag_together(self, jobs: Sequence[_Job]) -> list[Response]:
        """Tag jobs that have the same rule for sets. If that fails, each is tagged alone, so it fails alone."""
        try:
            rows = iter(self._tag([record for job in jobs for record in job.records], jobs[0].choice))
            return [
                self._reply({"rows": self._with_ids(job.records, list(islice(rows, len(job.records))))}) for job in jobs
            ]
        except Exception as error:
            return [self._failure(error)] if len(jobs) == 1 else [self._tag_together([job])[0] for job in jobs]

    def _replies(self, contents: Sequence[bytearray]) -> list[Response]:
        replies = {}
        jobs_by_choice = defaultdict[SetChoice, dict[int, _Job]](dict)
        with ExitStack() as scratch:
            for place, content in enumerate(contents):
                try:
                    job = self._read(content, scratch)
                    jobs_by_choice[job.choice][place] = job
                except Exception as error:
                    replies[place] = self._failure(error)
            for jobs in jobs_by_choice.values():
                replies.update(zip(jobs, self._tag_together(list(jobs.values())), strict=True))
        return [replies[place] for place in range(len(contents))]

    async def _predict(self, request: Request) -> Response:
        try:
            # No form can send this type, and a script on another site may not without asking first.
            if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise Refusal(415, "send the header Content-Type: application/json")
            async with self._uploads.body(request) as content:
                # After the body, the only message left is that the client has gone. Its rows then need no tags.
                gone = asyncio.ensure_future(request.receive())
                try:
                    return await self._batcher.submit(content, gone.done) or Response(status_code=400)
                finally:
                    gone.cancel()
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception as error:
            response = self._failure(error)
            if response.status_code == HTTPStatus.REQUEST_TIMEOUT:
                response.headers["connection"] = "close"
            return response

    async def _no_route(self, request: Request, error: Any) -> Response:
        cause = "there are POST /predict, GET /schema and GET /health"
        return self._failure(Refusal(error.status_code, cause))
