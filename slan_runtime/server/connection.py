"""An HTTP connection, with bounds on what it may cost before its request reaches the guard."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .. import limits


class Connection(HttpToolsProtocol):
    """uvicorn sets no bound on a header's size or on the wait for one."""

    _deadline: asyncio.TimerHandle | None = None
    _pending = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect_header()
        if len(self.connections) > 2 * limits.HTTP_CONNECTIONS:  # up to there, uvicorn answers 503
            transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._stop_expecting()
        super().connection_lost(error)

    def data_received(self, data: bytes) -> None:
        for start in range(0, len(data), limits.HEADER_BYTES):
            part = data[start : start + limits.HEADER_BYTES]
            super().data_received(part)
            self._pending = self._pending + len(part) if self._deadline else 0
            if self._pending >= limits.HEADER_BYTES:
                self.send_400_response(
                    f"The header is past the limit of {limits.HEADER_BYTES:,} bytes."
                )
            if self.transport.is_closing():
                return

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._expect_header()

    def on_headers_complete(self) -> None:
        self._stop_expecting()
        super().on_headers_complete()

    def _expect_header(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(
            limits.PATIENCE_SECONDS, self.transport.close
        )

    def _stop_expecting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
