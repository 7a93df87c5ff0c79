"""HL7 v2 over MLLP. It has no token, so only listed addresses may connect."""

import asyncio
import contextlib
import ipaddress
import logging
from collections.abc import Sequence

from .. import limits
from ..errors import SlanError
from ..readers.feeds import hl7
from ..readers.feeds.hl7_segments import Outcome, Segment, Unsupported, acknowledgement, split
from ..readers.feeds.message import Message
from ..store.database import StoreError
from .fhir_responses import left_out_lines
from .guard import log_fault
from .service import Service

log = logging.getLogger("slan")
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
_START, _END = b"\x0b", b"\x1c\r"


async def acknowledged(service: Service, content: bytes) -> tuple[bytes, Exception | None]:
    """The acknowledgement of one message, which is positive only once that is on disk."""
    headers: list[Segment] = []

    def parse(message: Message) -> None:
        segments, *more = split(content, message.site.encoding)
        headers.append(segments[0])
        if more:
            raise Unsupported("Send one message at a time.")
        hl7.parse(segments, message)

    def answer(outcome: Outcome, text: str) -> bytes:
        return acknowledgement(headers[0] if headers else None, outcome, text)

    try:
        accepted = await service.receive("hl7", parse)
    except SlanError as error:
        # To a sender, a rejection may be worth repeating, and an error is not.
        rejected = isinstance(error, (Unsupported, StoreError))
        return answer("R" if rejected else "E", str(error)), error
    except Exception as error:
        log_fault(error)
        return answer("R", "The server failed, and kept nothing."), error
    return answer("A", " ".join(left_out_lines(accepted))), None


class Listener:
    def __init__(self, service: Service, allowed: Sequence[Network]) -> None:
        self._service, self._allowed = service, allowed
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
        """A feed may idle between frames for as long as it likes."""
        problem = ""
        while not problem:
            while (first := await reader.readexactly(1)).isspace() and first != _START:
                pass
            try:
                if first != _START:
                    raise ValueError
                async with asyncio.timeout(limits.PATIENCE_SECONDS):
                    frame = await reader.readuntil(_END)
                answer, _ = await acknowledged(self._service, frame)
            except (ValueError, asyncio.LimitOverrunError, TimeoutError):
                problem = (
                    f"An MLLP frame starts with 0x0B and ends with 0x1C 0x0D, within "
                    f"{limits.BODY_BYTES:,} bytes and {limits.PATIENCE_SECONDS} s."
                )
                answer = acknowledgement(None, "R", problem)
            writer.write(_START + answer + _END)
            await writer.drain()
