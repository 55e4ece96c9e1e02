"""Working on the requests that are waiting together, without making any of them wait for company."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Result = TypeVar("Result")


class Batcher(Generic[Result]):
    """Passes bodies to `work` on one other thread. Those that arrive while it is busy make up its next batch.

    Args:
        work: Returns a result for each of some bodies.
        most_bytes: Of a batch, which bounds its memory and time. A larger body is a batch of its own.
    """

    def __init__(self, work: Callable[[Sequence[bytearray]], Sequence[Result]], most_bytes: int) -> None:
        self._work = work
        self._most_bytes = most_bytes
        self._worker = ThreadPoolExecutor(1)
        self._waiting: deque[tuple[bytearray, Callable[[], bool], asyncio.Future[Result | None]]] = deque()
        self._runner: asyncio.Task[None] | None = None

    def submit(self, body: bytearray, is_abandoned: Callable[[], bool]) -> asyncio.Future[Result | None]:
        """Queue the body. Its result is None if it has been abandoned by the time of its turn."""
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((body, is_abandoned, future))
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run())
        return future

    def _next_batch(self) -> dict[asyncio.Future[Result | None], bytearray]:
        batch: dict[asyncio.Future[Result | None], bytearray] = {}
        room = self._most_bytes
        while self._waiting and (not batch or len(self._waiting[0][0]) <= room):
            body, is_abandoned, future = self._waiting.popleft()
            if not is_abandoned():
                batch[future] = body
                room -= len(body)
            elif not future.cancelled():
                future.set_result(None)
        return batch

    async def _run(self) -> None:
        await asyncio.sleep(0)  # lets the event loop handle what has arrived already
        while batch := self._next_batch():
            results = await asyncio.wrap_future(self._worker.submit(self._work, list(batch.values())))
            for future, result in zip(batch, results, strict=True):
                if not future.cancelled():
                    future.set_result(result)
