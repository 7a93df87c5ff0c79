"""What every HTTP request passes first: the limits and the token."""

import asyncio
import hmac
import logging
import os
import secrets
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .. import limits
from ..errors import SlanError
from ..store.database import StoreError
from .fhir_responses import refusal_outcome
from .service import UnknownPatient, Withheld

log = logging.getLogger("slan")

OPEN = ("/", "/health", "/metrics", "/docs", "/openapi.json")
"""With /static/, all that needs no token. None holds patient data."""
_SHORTEST_TOKEN = 20
_POLICY = (
    "default-src 'none'; script-src 'self'{}; style-src 'self' 'unsafe-inline'; "
    "connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
]


class TooLarge(SlanError):
    """The body is past its limit."""


class WrongMediaType(SlanError):
    """The body is in a format that is not read."""


_STATUSES: dict[type[Exception], int] = {
    Withheld: 403,
    UnknownPatient: 404,
    TooLarge: 413,
    WrongMediaType: 415,
    StoreError: 503,
}


def status_of(error: Exception) -> int:
    """The HTTP status that answers an error."""
    return _STATUSES.get(type(error), 422 if isinstance(error, SlanError) else 500)


def read_token(path: Path) -> str:
    """The file's token. If there is no file, one is made that only its owner can read."""
    if not path.exists() or not path.stat().st_size:
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            path.chmod(0o600)
            file.write(secrets.token_urlsafe(32) + "\n")
            file.flush()
            os.fsync(file.fileno())
    if len(token := path.read_text("utf-8-sig").strip()) < _SHORTEST_TOKEN:
        raise SlanError(
            f"{path}: a token needs {_SHORTEST_TOKEN} characters; delete the file to get a new one."
        )
    return token


async def body(request: Request) -> bytes:
    """The request's body, within the limits on its size and on the wait for it."""
    content = bytearray()
    too_large = TooLarge(
        f"The body is past the limit of {limits.BODY_BYTES:,} bytes; send it in parts."
    )
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(limits.PATIENCE_SECONDS):
            async for block in request.stream():
                content += block
                if len(content) > limits.BODY_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise SlanError(f"The body did not arrive within {limits.PATIENCE_SECONDS} s.") from None
    return bytes(content).removeprefix(b"\xef\xbb\xbf")


def log_fault(error: BaseException) -> None:
    """Log a bug without its message, which might quote a patient's data."""
    log.error(
        "Internal error: %s\n%s",
        type(error).__name__,
        "".join(traceback.format_tb(error.__traceback__)),
    )


class Guard:
    """Checks the token, and turns each error into an answer, so that no log gets its text."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"]
        answer = self._app
        if path not in OPEN and not path.startswith("/static/") and not self._admits(scope):
            answer = _refusal(
                path, 401, "Send the server's token, as in: Authorization: Bearer TOKEN."
            )
            answer.headers["www-authenticate"] = "Bearer"
        # Only the API's page has a script of its own, which FastAPI writes.
        secured = _with_headers(send, _POLICY.format(" 'unsafe-inline'" if path == "/docs" else ""))
        try:
            await answer(scope, receive, secured)
        except SlanError as error:
            await _refusal(path, status_of(error), str(error))(scope, receive, secured)
        except Exception as error:
            log_fault(error)
            await _refusal(path, 500, "The server failed, and kept nothing.")(
                scope, receive, secured
            )

    def _admits(self, scope: Scope) -> bool:
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._token)


def _with_headers(send: Send, policy: str) -> Callable[[Message], Awaitable[None]]:
    def sending(message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            message["headers"] = [
                *message["headers"],
                *_HEADERS,
                (b"content-security-policy", policy.encode()),
            ]
        return send(message)

    return sending


def _refusal(path: str, status: int, text: str) -> Response:
    text = text.encode(errors="backslashreplace").decode()
    if not path.startswith("/fhir"):
        return JSONResponse({"error": text}, status)
    return JSONResponse(refusal_outcome(status, text), status, media_type="application/fhir+json")
