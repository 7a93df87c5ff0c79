"""`slan serve`: run a ward's server."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from slan_runtime import SlanError

from . import options
from .console import open_model, require_extra


def serve(
    model: Annotated[
        str | None,
        typer.Option(
            help=f"An exported file, or physionet2012. [default: {options.MODEL}; with --demo, "
            "physionet2012]"
        ),
    ] = None,
    state: Annotated[Path | None, typer.Option(help="The store. [default: ward.db]")] = None,
    site: options.Site = None,
    host: Annotated[str, typer.Option(help="Any address but loopback needs TLS.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="For HTTP.")] = 8000,
    token_file: Annotated[
        Path | None,
        typer.Option(help="Made on first start. [default: the store's name, and .token]"),
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(help="A PEM certificate, for HTTP and MLLP.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its key.")] = None,
    behind_proxy: Annotated[
        bool, typer.Option("--behind-proxy", help="State that a proxy in front provides TLS.")
    ] = False,
    mllp_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Also take HL7 v2 on this port.")
    ] = None,
    mllp_allow: Annotated[
        list[str] | None,
        typer.Option(help="A sender's address or network. Repeatable. [default: loopback]"),
    ] = None,
    stale_after: Annotated[
        float,
        typer.Option(
            min=0.01, help="Minutes without a reading after which a risk is marked stale."
        ),
    ] = 15,
    silent: Annotated[
        bool, typer.Option("--silent", help="Record risks, but show and alert nothing.")
    ] = False,
    demo: Annotated[
        bool, typer.Option("--demo", help="Simulated patients, in a store that is thrown away.")
    ] = False,
    device: options.Device = "auto",
) -> None:
    """Run a ward: take JSON, FHIR and HL7 feeds, and show each admitted patient's risk."""
    require_extra("serve")
    from slan_runtime.server.listening import Listening
    from slan_runtime.server.run import serve as run_server

    if demo and (state or mllp_port is not None):
        raise SlanError(
            "--demo is kept apart from real data, so it takes no --state or --mllp-port."
        )
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("slan").setLevel(logging.INFO)
    default_model = "physionet2012" if demo else options.MODEL
    store = None if demo else state or options.STORE
    run_server(
        open_model(model or default_model, device),
        store,
        Listening(host, port, tls_cert, tls_key, behind_proxy, mllp_port, mllp_allow or ()),
        site=site,
        token_file=token_file,
        silent=silent,
        stale_minutes=stale_after,
    )
