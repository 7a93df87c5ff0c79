"""The one thread that touches the store. Jobs that wait together share one commit."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ..ward.live import LiveWard

T = TypeVar("T")
Job = Callable[[LiveWard, int], T]
"""It is given the time, in milliseconds since 1970."""

_MOST_TOGETHER = 64


class StoreWorker:
    def __init__(self, open_ward: Callable[[], LiveWard]) -> None:
        self._jobs: queue.SimpleQueue[tuple[Job, asyncio.Future] | None] = queue.SimpleQueue()
        opened: Future[LiveWard] = Future()
        self._thread = threading.Thread(target=self._work, args=(open_ward, opened), daemon=True)
        self._thread.start()
        self.ward = opened.result()
        """Outside a job, only for what never changes."""
        self.failing = False
        """Whether the last write to the store failed."""

    async def run(self, job: Job[T]) -> T:
        """The job's result, once all that it wrote is on disk. A job that raises writes nothing."""
        waiting = asyncio.get_running_loop().create_future()
        self._jobs.put((job, waiting))
        return await waiting

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _work(self, open_ward: Callable[[], LiveWard], opened: Future[LiveWard]) -> None:
        try:
            opened.set_result(ward := open_ward())
        except Exception as error:
            opened.set_exception(error)
            return
        with ward:
            while first := self._jobs.get():
                taken = [first]
                while len(taken) < _MOST_TOGETHER and not self._jobs.empty():
                    if not (following := self._jobs.get()):
                        self._jobs.put(None)
                        break
                    taken.append(following)
                outcomes = self._together(ward, [job for job, _ in taken])
                if not (loop := first[1].get_loop()).is_closed():
                    loop.call_soon_threadsafe(_answer, [waiting for _, waiting in taken], outcomes)

    def _together(self, ward: LiveWard, jobs: list[Job]) -> list[Any]:
        """Each job's result or exception."""
        outcomes: list[Any] = []
        try:
            with ward.database.transaction():
                before = ward.database.changes
                for job in jobs:
                    try:
                        with ward.database.savepoint():
                            outcomes.append(job(ward, time.time_ns() // 1_000_000))
                    except sqlite3.DatabaseError:
                        raise
                    except Exception as error:
                        outcomes.append(error)
        except Exception as error:
            self.failing = True
            return [error] * len(jobs)
        self.failing &= ward.database.changes == before
        return outcomes


def _answer(waiting: list[asyncio.Future], outcomes: list[Any]) -> None:
    for future, outcome in zip(waiting, outcomes, strict=True):
        if not future.cancelled():
            (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
