"""Paths to the contents of the files that they hold. Archives are never unpacked to disk."""

import gzip
import io
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import SlanError

STANDARD_INPUT = Path("-")
_NOT_DATA = re.compile(
    r"(^|/)(\.[^/]*|__MACOSX)(/|$)|(^|/)(readme|licen[sc]e|sha256sums)[^/]*$|\.(md|html|pdf|toml|onnx)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class File:
    name: str
    content: bytes


def read_files(paths: Iterable[Path], skip: Collection[Path] = ()) -> Iterator[File]:
    """Each file, and each data file of each folder or archive, other than those in `skip`."""
    skipped = {path.resolve() for path in skip}
    for path in paths:
        if path == STANDARD_INPUT:
            yield from _unpack("stdin", sys.stdin.buffer.read())
        elif path.is_dir():
            for inner in sorted(path.rglob("*")):
                name = inner.relative_to(path).as_posix()
                if inner.is_file() and _is_data(name) and inner.resolve() not in skipped:
                    yield from _unpack(str(inner), inner.read_bytes())
        elif path.exists():
            yield from _unpack(str(path), path.read_bytes())
        else:
            raise SlanError(f"{path}: no such file or folder; check the path.")


def _is_data(name: str) -> bool:
    return not _NOT_DATA.search(name.removeprefix("./"))


def _unpack(name: str, content: bytes) -> Iterator[File]:
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if content.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                for entry in archive.infolist():
                    if not entry.is_dir() and _is_data(entry.filename):
                        yield File(f"{name}/{entry.filename}", archive.read(entry))
        elif content[257:262] == b"ustar":
            with tarfile.open(fileobj=io.BytesIO(content)) as tar:
                for member in tar:
                    if member.isfile() and _is_data(member.name):
                        start = member.offset_data
                        yield File(f"{name}/{member.name}", content[start : start + member.size])
        else:
            yield File(name, content)
    except (
        OSError,
        EOFError,
        RuntimeError,
        zlib.error,
        tarfile.TarError,
        zipfile.BadZipFile,
    ) as error:
        raise SlanError(f"{name}: the archive cannot be read ({error}); copy it again.") from error
