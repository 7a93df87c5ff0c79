"""What the product refuses outright. Each limit is far above real use."""

from .errors import SlanError

FILE_BYTES = 4_000_000_000
"""For a file, and for what one archive unpacks to."""
PACKING_RATIO = 200
"""Tables shrink 5 to 50 times. Below `SMALL_BYTES` unpacked, any ratio is accepted."""
SMALL_BYTES = 100_000_000
LINE_BYTES = 1_000_000
SENSORS = 5_000
"""Columns of a table, and inputs of a model."""
STEPS_PER_STAY = 500_000
WITHDRAWALS = 100
"""Different ones, of one patient, time and sensor."""
REPORT_STAYS = 200
TEXT_CHARACTERS = 200
"""Of an identifier, a name or a value in a message."""

BODY_BYTES = 1_000_000
"""For an HTTP body, and for an MLLP frame."""
HEADER_BYTES = 16_000
HTTP_CONNECTIONS = 1_000
MLLP_CONNECTIONS = 100
PATIENCE_SECONDS = 30
"""For a request's header, for its body, and for the rest of an MLLP frame, once each has begun."""


def require_at_most(count: int, limit: int, what: str, remedy: str) -> None:
    """Refuse a count past its limit, saying `what` was counted and what to do about it."""
    if count > limit:
        raise SlanError(f"{what} is past the limit of {limit:,}; {remedy}.")


def unpacked_limit(packed: int) -> int:
    """The most bytes that an archive of this size may unpack to."""
    return min(max(SMALL_BYTES, PACKING_RATIO * packed), FILE_BYTES)
