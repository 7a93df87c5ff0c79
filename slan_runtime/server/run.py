"""Starting and stopping the server."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import tempfile
from pathlib import Path

import filelock
import uvicorn

from .. import limits
from ..errors import SlanError
from ..model import Model
from ..ward.live import LiveWard
from . import demo, mllp
from .connection import Connection
from .guard import log_fault, read_token
from .listening import Listening
from .routes import make_app
from .service import Service
from .store_worker import StoreWorker

log = logging.getLogger("slan")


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
    """Run until a signal stops it. With no `state` it is a demo, whose store vanishes with it."""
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
        stack.enter_context(_only_server(store))
        worker = StoreWorker(lambda: LiveWard(model.session, store, site, silent=silent))
        stack.callback(worker.close)
        if worker.ward.census.site_changed:
            log.warning(
                "The site file has changed. Stays follow it now, but stored values keep the "
                "sensor and unit that they were read as, until their messages are sent again."
            )
        token_file = token_file or store.with_name(f"{store.name}.token")
        token = read_token(token_file)
        service = Service(worker, 60 * stale_minutes, demo=state is None)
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
        scheme = "https" if listening.certificate else "http"
        url = f"{scheme}://{host}:{http.getsockname()[1]}/"
        if feed:
            log.info(
                "MLLP on port %d, for %s.",
                feed.getsockname()[1],
                ", ".join(map(str, listening.networks())),
            )
        if state:
            manner = ", silently" if silent else ""
            log.info("Serving %s%s. The token is in %s.", url, manner, token_file)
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


def _only_server(store: Path) -> contextlib.AbstractContextManager:
    """A second one would put its own model's risks on the first one's ward."""
    try:
        return filelock.FileLock(f"{store.resolve()}.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise SlanError(
            f"Another server is running on {store}; stop it, or choose another --state."
        ) from None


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

    tasks = [asyncio.create_task(service.keep_up())]
    if service.demo:
        tasks.append(asyncio.create_task(demo.feed(service)))
    for task in tasks:
        task.add_done_callback(stop_on_fault)
    if feed:
        # So that dead senders free their places.
        feed.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        listener = mllp.Listener(service, listening.networks())
        await asyncio.start_server(
            listener, sock=feed, limit=limits.BODY_BYTES, ssl=listening.context()
        )
    await server.serve([http])
    if any(task.done() for task in tasks):
        raise SlanError("The server stopped after an internal error; see the lines above.")
