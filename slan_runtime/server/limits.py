"""What the server refuses outright. docs/server.md states each."""

BODY_BYTES = 1_000_000
"""For an HTTP body, and for an MLLP frame."""
HEADER_BYTES = 16_000
HTTP_CONNECTIONS, MLLP_CONNECTIONS = 1_000, 100
PATIENCE_SECONDS = 30
"""For a request's header, for its body, and for the rest of an MLLP frame, once each has begun."""
