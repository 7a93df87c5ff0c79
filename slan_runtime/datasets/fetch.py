"""Downloads of public data sets. Nothing else in the product opens a connection."""

import tomllib
from importlib.resources import files
from pathlib import Path

import pooch

from ..errors import SlanError
from ..ingest_report import listing

DATA_SETS = tomllib.loads((files(__package__) / "downloads.toml").read_text("utf-8"))


def fetch(name: str, folder: Path, mirror: str | None = None) -> str:
    """Download what `folder` lacks of a data set, check every checksum, and return its credit."""
    if name not in DATA_SETS:
        raise SlanError(f"There is no data set {name!r}; choose from: {listing(DATA_SETS)}.")
    entry = DATA_SETS[name]
    url = (mirror or entry["url"]).rstrip("/")
    for file, checksum in entry["sha256"].items():
        try:
            pooch.retrieve(f"{url}/{file}", f"sha256:{checksum}", file, folder, progressbar=True)
        except ValueError as error:
            raise SlanError(f"{url}/{file} was not kept: {error}") from error
        except OSError as error:
            raise SlanError(
                f"{url}/{file} could not be downloaded ({error}). Check the connection and run "
                "the command again; finished files are kept."
            ) from error
    return entry["credit"]
