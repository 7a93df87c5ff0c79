"""Downloads of public data sets. Nothing else in the product opens a connection."""

import hashlib
import http.client
import tomllib
import urllib.request
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from ..atomic import write_atomically
from ..errors import SlanError
from ..ingest_report import listing

DATA_SETS = tomllib.loads((files(__package__) / "downloads.toml").read_text("utf-8"))
_PATIENCE_SECONDS = 30
_MOST_BYTES = 200_000_000
"""Several times the largest file. A longer answer is cut here, and fails its checksum."""


def fetch(
    name: str, folder: Path, mirror: str | None = None, tell: Callable[[str], None] = print
) -> str:
    """Download what `folder` lacks of a data set, check every checksum, and return its credit."""
    if name not in DATA_SETS:
        raise SlanError(f"There is no data set {name!r}; choose from: {listing(DATA_SETS)}.")
    entry = DATA_SETS[name]
    base = (mirror or entry["url"]).rstrip("/")
    folder.mkdir(parents=True, exist_ok=True)
    for file, checksum in entry["sha256"].items():
        path = folder / file
        if path.is_file() and _sha256(path.read_bytes()) == checksum:
            continue
        tell(f"Downloading {base}/{file}")
        content = _download(f"{base}/{file}")
        if _sha256(content) != checksum:
            raise SlanError(f"{base}/{file} was not kept: its SHA256 is not the published file's.")
        write_atomically(path, content)
    return entry["credit"]


def _download(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS) as response:
            return response.read(_MOST_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise SlanError(
            f"{url} could not be downloaded ({error}). Check the connection and run the command "
            "again; finished files are kept."
        ) from error


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
