"""Receiving request bodies within one budget of memory, however many clients there are and however slow."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request

from mlcll.web.schema import Refusal

_LEAST_BUDGET = 48 << 20  # bytes
_BODIES_IN_BUDGET = 4  # the budget has room for at least so many bodies of the largest size
_PATIENCE = 30.0  # seconds for which an upload may be silent


class _Upload:
    def __init__(self) -> None:
        self.content = bytearray()
        self.deadline = asyncio.timeout(_PATIENCE)
        self.is_dropped = False


class Uploads:
    """When memory runs short, the upload that has been silent longest gives way, so stalled ones block nobody."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._room = max(_LEAST_BUDGET, _BODIES_IN_BUDGET * max_bytes)
        self._arriving: dict[_Upload, None] = {}  # the one that has been silent longest comes first

    def _free(self, upload: _Upload) -> None:
        self._arriving.pop(upload, None)
        self._room += len(upload.content)
        upload.content = bytearray()

    def _add(self, upload: _Upload, part: bytes) -> None:
        self._arriving.pop(upload, None)
        while self._room < len(part) and self._arriving:
            stalled = next(iter(self._arriving))
            self._free(stalled)
            stalled.is_dropped = True
            if not stalled.deadline.expired():
                stalled.deadline.reschedule(0)
        if self._room < len(part) or upload.is_dropped:
            raise Refusal(503, "too many requests are waiting; try again")
        self._room -= len(part)
        upload.content += part
        self._arriving[upload] = None

    async def _receive(self, request: Request, upload: _Upload) -> None:
        too_large = f"the body is over the limit of {self._max_bytes} bytes"
        if int(request.headers.get("content-length", 0)) > self._max_bytes:
            raise Refusal(413, too_large)
        try:
            async with upload.deadline:
                async for part in request.stream():
                    if len(upload.content) + len(part) > self._max_bytes:
                        raise Refusal(413, too_large)
                    self._add(upload, part)
                    upload.deadline.reschedule(asyncio.get_running_loop().time() + _PATIENCE)
        except TimeoutError:
            raise Refusal(408, "the body stopped arriving; send it again") from None
        del self._arriving[upload]

    @asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytearray]:
        """Receive the request's body and yield it. It counts against the budget until the block ends."""
        upload = _Upload()
        try:
            await self._receive(request, upload)
            yield upload.content
        finally:
            self._free(upload)
