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
from .service import Unknown, Withheld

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


_STATUSES = {Unknown: 404, Withheld: 403, TooLarge: 413, StoreError: 503}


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
    content = bytearray()
    too_large = TooLarge(
        f"The body is past the limit of {limits.BODY_BYTES:,} bytes; send it in parts."
    )
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(limits.PATIENCE_SECONDS):
            async for block in request.stream():
                if len(content := content + block) > limits.BODY_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise SlanError(f"The body did not arrive within {limits.PATIENCE_SECONDS} s.") from None
    return bytes(content).removeprefix(b"\xef\xbb\xbf")


def log_fault(error: BaseException) -> None:
    """Without its message, which might quote a patient's data."""
    log.error(
        "Internal error: %s\n%s",
        type(error).__name__,
        "".join(traceback.format_tb(error.__traceback__)),
    )


class Guard:
    """It also turns each error into an answer, so that none reaches a log with its text."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path, answer = scope["path"], self._app
        if path not in OPEN and not path.startswith("/static/") and not self._admits(scope):
            answer = _refusal(
                path, 401, "Send the server's token, as in: Authorization: Bearer TOKEN."
            )
            answer.headers["www-authenticate"] = "Bearer"
        # Only the API's page has a script of its own, which FastAPI writes.
        secured = _with_headers(send, _POLICY.format(" 'unsafe-inline'" * (path == "/docs")))
        try:
            await answer(scope, receive, secured)
        except SlanError as error:
            await _refusal(path, _STATUSES.get(type(error), 422), str(error))(
                scope, receive, secured
            )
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
    code = {401: "login", 403: "forbidden", 404: "not-found", 413: "too-long", 422: "invalid"}.get(
        status, "transient"
    )
    outcome = {
        "resourceType": "OperationOutcome",
        "issue": [{"severity": "error", "code": code, "diagnostics": text}],
    }
    return JSONResponse(outcome, status, media_type="application/fhir+json")
