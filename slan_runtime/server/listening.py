"""Where the server may listen, and for whom."""

import ipaddress
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import SlanError
from . import mllp


@dataclass(frozen=True)
class Listening:
    """The options of `slan serve` that are about the network."""

    host: str = "127.0.0.1"
    port: int = 8000
    certificate: Path | None = None
    key: Path | None = None
    behind_proxy: bool = False
    mllp_port: int | None = None
    mllp_allow: Sequence[str] = ()

    def check(self) -> None:
        """Refuse options that contradict each other, or that would expose patient data."""
        if self.key and not self.certificate:
            raise SlanError("--tls-key needs --tls-cert.")
        if self.mllp_allow and self.mllp_port is None:
            raise SlanError("--mllp-allow needs --mllp-port.")
        self.networks()
        self.context()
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
        """Those from which MLLP is taken."""
        try:
            return list(map(ipaddress.ip_network, self.mllp_allow or ("127.0.0.0/8", "::1")))
        except ValueError as error:
            raise SlanError(
                f"--mllp-allow: {error}; give an address, or a network such as 10.1.2.0/24."
            ) from None

    def context(self) -> ssl.SSLContext | None:
        """The TLS context, if there is a certificate."""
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
        """A socket that listens on this port of the host."""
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


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
