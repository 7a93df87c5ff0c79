"""The one thread that touches the store. Jobs that wait together share one commit."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from ..store.database import TransactionFailure
from ..ward.live import LiveWard

T = TypeVar("T")
Job = Callable[[LiveWard, int], T]
"""It is given the time, in milliseconds since 1970."""

_MOST_TOGETHER = 64


class _Waiting(NamedTuple):
    job: Job
    result: asyncio.Future


class StoreWorker:
    """Opens the ward on a thread of its own, and runs jobs on it in order."""

    def __init__(self, open_ward: Callable[[], LiveWard]) -> None:
        self._queue: queue.SimpleQueue[_Waiting | None] = queue.SimpleQueue()
        opened: Future[LiveWard] = Future()
        self._thread = threading.Thread(target=self._work, args=(open_ward, opened), daemon=True)
        self._thread.start()
        self.ward = opened.result()
        """Outside a job, only for what never changes."""
        self.failing = False
        """Whether the last write to the store failed."""

    async def run(self, job: Job[T]) -> T:
        """The job's result, once all that it wrote is on disk. A job that raises writes nothing."""
        result = asyncio.get_running_loop().create_future()
        self._queue.put(_Waiting(job, result))
        return await result

    def close(self) -> None:
        """Finish the jobs that wait, and close the store."""
        self._queue.put(None)
        self._thread.join()

    def _work(self, open_ward: Callable[[], LiveWard], opened: Future[LiveWard]) -> None:
        try:
            ward = open_ward()
        except Exception as error:
            opened.set_exception(error)
            return
        opened.set_result(ward)
        with ward.store:
            while batch := self._next_batch():
                outcomes = self._run_together(ward, [waiting.job for waiting in batch])
                loop = batch[0].result.get_loop()
                if not loop.is_closed():
                    loop.call_soon_threadsafe(_answer, batch, outcomes)

    def _next_batch(self) -> list[_Waiting]:
        """Wait for a job, and take those that wait behind it. It is empty after `close`."""
        batch: list[_Waiting] = []
        while not batch or (len(batch) < _MOST_TOGETHER and not self._queue.empty()):
            waiting = self._queue.get()
            if waiting is None:
                self._queue.put(None)
                break
            batch.append(waiting)
        return batch

    def _run_together(self, ward: LiveWard, jobs: list[Job]) -> list[Any]:
        """Each job's result or exception, after one transaction for them all."""
        database = ward.store.database
        changes_before = database.changes
        outcomes: list[Any] = []
        try:
            with database.transaction():
                for job in jobs:
                    try:
                        with database.savepoint():
                            outcomes.append(job(ward, time.time_ns() // 1_000_000))
                    except TransactionFailure:
                        raise
                    except Exception as error:
                        outcomes.append(error)
        except Exception as error:
            self.failing = True
            return [error] * len(jobs)
        if database.changes != changes_before:
            self.failing = False
        return outcomes


def _answer(batch: list[_Waiting], outcomes: list[Any]) -> None:
    for (_, result), outcome in zip(batch, outcomes, strict=True):
        if result.cancelled():
            continue
        if isinstance(outcome, Exception):
            result.set_exception(outcome)
        else:
            result.set_result(outcome)
