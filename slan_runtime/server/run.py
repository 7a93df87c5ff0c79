"""Starting and stopping the server, and where it may listen."""

import asyncio
import contextlib
import gc
import ipaddress
import logging
import signal
import socket
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from ..errors import SlanError
from ..inference.model import Model
from ..ward.live import LiveWard
from . import demo, limits, mllp
from .desk import Desk
from .guard import Connection, log_fault, read_token
from .routes import make_app
from .service import Service

log = logging.getLogger("slan")


@dataclass(frozen=True)
class Listening:
    host: str = "127.0.0.1"
    port: int = 8000
    certificate: Path | None = None
    key: Path | None = None
    behind_proxy: bool = False
    mllp_port: int | None = None
    mllp_allow: Sequence[str] = ()

    def check(self) -> None:
        if self.key and not self.certificate:
            raise SlanError("--tls-key needs --tls-cert.")
        if self.mllp_allow and self.mllp_port is None:
            raise SlanError("--mllp-allow needs --mllp-port.")
        self.networks(), self.context()
        if self.host == "localhost" or _is_loopback(self.host):
            return
        if not (self.certificate or self.behind_proxy):
            raise SlanError(
                f"Listening on {self.host} would send patient data in the clear. Give --tls-cert "
                "and --tls-key, or --behind-proxy if a proxy in front provides TLS."
            )
        if self.mllp_port is not None and not self.mllp_allow:
            raise SlanError("MLLP has no token; name each sender's address with --mllp-allow.")

    def networks(self) -> list[mllp.Network]:
        try:
            return [ipaddress.ip_network(own) for own in self.mllp_allow or ("127.0.0.0/8", "::1")]
        except ValueError as error:
            raise SlanError(
                f"--mllp-allow: {error}; give an address, or a network such as 10.1.2.0/24."
            ) from None

    def context(self) -> ssl.SSLContext | None:
        if not self.certificate:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise SlanError(
                f"{self.certificate} and its key must be readable PEM files without a password "
                f"({error})."
            ) from None
        return context

    def bind(self, port: int) -> socket.socket:
        try:
            return socket.create_server(
                (self.host, port),
                family=socket.AF_INET6 if ":" in self.host else socket.AF_INET,
                backlog=2048,
            )
        except OSError as error:
            raise SlanError(
                f"Cannot listen on {self.host}, port {port}: {error.strerror}; choose another."
            ) from None


def serve(
    model: Model,
    state: Path | None,
    listening: Listening,
    *,
    site: Path | None = None,
    token_file: Path | None = None,
    silent: bool = False,
    stale_minutes: float = 15,
) -> None:
    """Until a signal stops it. With no `state` it is a demo, whose store vanishes with it."""
    listening.check()
    with contextlib.ExitStack() as stack:
        http = stack.enter_context(listening.bind(listening.port))
        feed = (
            None
            if listening.mllp_port is None
            else stack.enter_context(listening.bind(listening.mllp_port))
        )
        store = state or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="slan-demo-")), "demo.db"
        )
        desk = Desk(lambda: LiveWard(model.session, store, site, silent=silent))
        stack.callback(desk.close)
        token = read_token(token_file := token_file or store.with_name(f"{store.name}.token"))
        service = Service(desk, 60 * stale_minutes, demo=state is None)
        config = uvicorn.Config(
            make_app(service, token),
            http=Connection,
            ws="none",
            lifespan="off",
            ssl_certfile=listening.certificate,
            ssl_keyfile=listening.key,
            limit_concurrency=limits.HTTP_CONNECTIONS + 1,
            timeout_keep_alive=limits.PATIENCE_SECONDS,
            timeout_graceful_shutdown=5,
            proxy_headers=False,
            server_header=False,
            access_log=False,  # whose paths would name patients
            log_config=None,
            log_level="warning",
        )
        host = f"[{listening.host}]" if ":" in listening.host else listening.host
        url = f"http{'s' * bool(listening.certificate)}://{host}:{http.getsockname()[1]}/"
        if feed:
            log.info(
                "MLLP on port %d, for %s.",
                feed.getsockname()[1],
                ", ".join(map(str, listening.networks())),
            )
        if state:
            log.info("Serving %s%s. The token is in %s.", url, ", silently" * silent, token_file)
        else:
            log.info(
                "Serving SIMULATED patients at %s",
                url + ("" if token_file.parent != store.parent else f"#{token}"),
            )
        # uvicorn raises the signal again once it has stopped, and the store must still be closed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        gc.freeze()  # so that no collection has to walk the libraries' objects while feeds wait
        with (
            asyncio.Runner(loop_factory=config.get_loop_factory()) as runner,
            contextlib.suppress(KeyboardInterrupt),
        ):
            runner.run(_run(uvicorn.Server(config), service, listening, http, feed))


async def _run(
    server: uvicorn.Server,
    service: Service,
    listening: Listening,
    http: socket.socket,
    feed: socket.socket | None,
) -> None:
    def stop_on_fault(task: asyncio.Task) -> None:
        if not task.cancelled() and (error := task.exception()):
            log_fault(error)
            server.should_exit = True

    work = [service.keep_up(), *([demo.feed(service)] if service.demo else [])]
    tasks = [asyncio.create_task(own) for own in work]
    for task in tasks:
        task.add_done_callback(stop_on_fault)
    if feed:
        feed.setsockopt(
            socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1
        )  # so that dead senders free their places
        listener = mllp.Listener(service, listening.networks())
        await asyncio.start_server(
            listener, sock=feed, limit=limits.BODY_BYTES, ssl=listening.context()
        )
    await server.serve([http])
    if any(task.done() for task in tasks):
        raise SlanError("The server stopped after an internal error; see the lines above.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
