"""Read the files that paths name or hold. Archives are unpacked in memory, never to disk."""

import csv
import fnmatch
import gzip
import io
import re
import sys
import tarfile
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from .. import limits
from ..errors import SlanError

STANDARD_INPUT = Path("-")
_BLOCK_BYTES = 1 << 22
_GZIP_SIGNATURE = b"\x1f\x8b"
_ZIP_SIGNATURE = b"PK\x03\x04"
_TAR_SIGNATURE = b"ustar"
_TAR_SIGNATURE_OFFSET = 257
_FORMULA_WITHOUT_RESULT = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>[^<>]*</f>(<v ?/>|<v></v>)?</c>'
)
_NOT_DATA = re.compile(
    r"(^|/)(\.[^/]*|~\$[^/]*|__MACOSX)(/|$)"
    r"|(^|/)(readme|licen[sc]e|sha256sums|data_description|thumbs\.db|desktop\.ini)[^/]*$"
    r"|\.(md|html|pdf|toml|onnx)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class File:
    """The bytes of a file, an archive's member or a worksheet, and its name for messages."""

    name: str
    content: bytes
    skipped_lines: int = 0
    """For a part of a stream: how many lines were cut out below its header."""
    worksheet: str = ""
    """The sheet's title, if the content was converted from a workbook."""


def read_files(paths: Iterable[Path], skip: Collection[Path] = ()) -> Iterator[File]:
    """Yield each file, and each data file in a folder or archive.

    A folder's files that are listed in `skip` are left out.
    """
    skipped = {path.resolve() for path in skip}
    for path in paths:
        if path == STANDARD_INPUT:
            yield from _unpack("stdin", _read_at_most(sys.stdin.buffer, limits.FILE_BYTES, "stdin"))
        elif path.is_dir():
            for inner in sorted(path.rglob("*")):
                name = inner.relative_to(path).as_posix()
                if inner.is_file() and _is_data(name) and inner.resolve() not in skipped:
                    yield from read_files([inner])
        elif path.exists():
            _check_size(path.stat().st_size, limits.FILE_BYTES, str(path))
            with path.open("rb") as file:
                content = _read_at_most(file, limits.FILE_BYTES, str(path))
            yield from _unpack(str(path), content)
        else:
            raise SlanError(f"{path}: no such file or folder; check the path.")


def _is_data(name: str) -> bool:
    return not _NOT_DATA.search(name.removeprefix("./"))


def _check_size(size: int, limit: int, name: str) -> None:
    limits.require_at_most(
        size, limit, f"{name}: its size in bytes", "split it into smaller, plain files"
    )


def _read_at_most(stream: BinaryIO | gzip.GzipFile, limit: int, name: str) -> bytes:
    content = io.BytesIO()
    while block := stream.read(_BLOCK_BYTES):
        _check_size(content.tell() + len(block), limit, name)
        content.write(block)
    return content.getvalue()


def _unpack(name: str, content: bytes) -> Iterator[File]:
    """Yield the files within `content`. Its first bytes tell its format, whatever its name is."""
    limit = limits.unpacked_limit(len(content))
    try:
        if content.startswith(_GZIP_SIGNATURE):
            stream = gzip.GzipFile(fileobj=io.BytesIO(content))
            content = _read_at_most(stream, limit, f"{name}, unpacked")
        if content.startswith(_ZIP_SIGNATURE):
            yield from _unpack_zip(name, content, limit)
        elif content.startswith(_TAR_SIGNATURE, _TAR_SIGNATURE_OFFSET):
            yield from _unpack_tar(name, content)
        else:
            yield File(name, content)
    except SlanError:
        raise
    except Exception as error:  # these libraries raise nearly anything on a damaged file
        raise SlanError(f"{name}: the archive cannot be read ({error}); copy it again.") from error


def _unpack_zip(name: str, content: bytes, limit: int) -> Iterator[File]:
    """Yield the data files of a zip archive, or its sheets if it is an .xlsx workbook."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # The zipfile module yields no more of a member than its stated size.
        stated_size = sum(entry.file_size for entry in archive.infolist())
        _check_size(stated_size, limit, f"{name}, unpacked")
        if "xl/workbook.xml" in archive.namelist():
            _require_formula_results(name, archive)
            yield from _worksheets(name, content, limit)
            return
        for entry in archive.infolist():
            if not entry.is_dir() and _is_data(entry.filename):
                yield File(f"{name}/{entry.filename}", archive.read(entry))


def _unpack_tar(name: str, content: bytes) -> Iterator[File]:
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for member in archive:
            if member.isfile() and _is_data(member.name):
                start = member.offset_data
                yield File(f"{name}/{member.name}", content[start : start + member.size])


def _require_formula_results(name: str, archive: zipfile.ZipFile) -> None:
    """Refuse a formula that was saved without its result, as it would read as an empty cell."""
    for member in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
        content = archive.read(member)
        if b"</f>" not in content:
            continue
        if cell := _FORMULA_WITHOUT_RESULT.search(content):
            raise SlanError(
                f"{name}: the formula in cell {cell[1].decode()} has no result; open the file in "
                "a spreadsheet program, and save it."
            )


def _worksheets(name: str, content: bytes, limit: int) -> Iterator[File]:
    """Yield each filled sheet of an .xlsx file as CSV, so that one reader serves both formats."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    filled = []
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers state wrong ones
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for row in sheet.iter_rows(values_only=True):
            writer.writerow(row)
            _check_size(text.tell(), limit, f"{name}, unpacked")
        if text.getvalue().strip(',\n"'):
            filled.append((sheet.title, text.getvalue().encode()))
    for title, table in filled:  # Like files, sheets without a patient column are a patient each.
        yield File(f"{name}/{title}" if len(filled) > 1 else name, table, worksheet=title)
