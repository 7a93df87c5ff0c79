"""HL7 v2 over MLLP. It has no token, so only listed addresses may connect."""

import asyncio
import contextlib
import ipaddress
import logging
from collections.abc import Sequence
from typing import NamedTuple

from .. import limits
from ..errors import SlanError
from ..readers.feeds import hl7
from ..readers.feeds.hl7_acknowledgements import (
    Outcome,
    acknowledgement,
    requested_acknowledgements,
)
from ..readers.feeds.hl7_segments import NO_SEGMENT, Segment, Unsupported, split
from ..readers.feeds.message import Message
from ..store.database import StoreError
from .guard import log_fault
from .metrics import Feed
from .service import Service

log = logging.getLogger("slan")
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
_START = b"\x0b"
_END = b"\x1c\r"


class Verdict(NamedTuple):
    """What became of one HL7 message."""

    header: Segment
    outcome: Outcome
    text: str
    error: Exception | None = None

    def requested(self) -> list[bytes]:
        """The acknowledgements that the message asks for, which may be none or two."""
        return requested_acknowledgements(self.header, self.outcome, self.text)

    def single(self) -> bytes:
        """The last of those, or an application acknowledgement, where there must be one answer."""
        fallback = acknowledgement(self.header, f"A{self.outcome}", self.text)
        return [fallback, *self.requested()][-1]


async def receive(service: Service, content: bytes) -> Verdict:
    """Take one message. It is accepted only once it is on disk."""
    header = NO_SEGMENT

    def parse(message: Message) -> None:
        nonlocal header
        segments, *more = split(content, message.site.encoding)
        header = segments[0]
        if more:
            raise Unsupported("Send one message at a time.")
        hl7.parse(segments, message)

    try:
        accepted = await service.receive(Feed.HL7, parse)
    except (Unsupported, StoreError) as error:
        # To a sender, a rejection may be worth repeating, and an error is not.
        return Verdict(header, Outcome.REJECTED, str(error), error)
    except SlanError as error:
        return Verdict(header, Outcome.ERROR, str(error), error)
    except Exception as error:
        log_fault(error)
        return Verdict(header, Outcome.REJECTED, "The server failed, and kept nothing.", error)
    return Verdict(header, Outcome.ACCEPTED, " ".join(accepted.left_out_lines()))


class Listener:
    """Serves the connections that come from the `allowed` networks."""

    def __init__(self, service: Service, allowed: Sequence[Network]) -> None:
        self._service = service
        self._allowed = allowed
        self._connections: set[asyncio.StreamWriter] = set()

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with (
            contextlib.closing(writer),
            contextlib.suppress(OSError, EOFError, asyncio.CancelledError),
        ):
            peer = ipaddress.ip_address(writer.get_extra_info("peername")[0])
            peer = getattr(peer, "ipv4_mapped", None) or peer
            if not any(peer in network for network in self._allowed):
                log.warning("MLLP: refused %s, which --mllp-allow does not list.", peer)
            elif len(self._connections) >= limits.MLLP_CONNECTIONS:
                log.warning(
                    "MLLP: refused %s; %d connections are the limit.", peer, len(self._connections)
                )
            else:
                self._connections.add(writer)
                try:
                    await self._converse(reader, writer)
                finally:
                    self._connections.discard(writer)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer each frame, until one is malformed."""
        while (frame := await _next_frame(reader)) is not None:
            verdict = await receive(self._service, frame)
            for answer in verdict.requested():
                writer.write(_START + answer + _END)
            await writer.drain()
        problem = (
            "An MLLP frame starts with 0x0B and ends with 0x1C 0x0D, within "
            f"{limits.BODY_BYTES:,} bytes and {limits.PATIENCE_SECONDS} s."
        )
        writer.write(_START + acknowledgement(NO_SEGMENT, "AR", problem) + _END)
        await writer.drain()


async def _next_frame(reader: asyncio.StreamReader) -> bytes | None:
    """None if what comes is no frame. A feed may idle between frames for as long as it likes."""
    first = b" "
    while first.isspace() and first != _START:
        first = await reader.readexactly(1)
    if first != _START:
        return None
    try:
        async with asyncio.timeout(limits.PATIENCE_SECONDS):
            return await reader.readuntil(_END)
    except (asyncio.LimitOverrunError, TimeoutError):
        return None
