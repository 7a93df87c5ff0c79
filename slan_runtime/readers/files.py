"""Paths to the contents of the files that they hold. Archives are never unpacked to disk."""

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
_BARE_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>[^<>]*</f>(<v ?/>|<v></v>)?</c>'
)
_NOT_DATA = re.compile(
    r"(^|/)(\.[^/]*|~\$[^/]*|__MACOSX)(/|$)|(^|/)(readme|licen[sc]e|sha256sums|data_description|thumbs\.db|desktop\.ini)[^/]*$"
    r"|\.(md|html|pdf|toml|onnx)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class File:
    name: str
    content: bytes
    skipped_lines: int = 0
    """For a part of a stream: how many lines were cut out below its header."""
    worksheet: str = ""


def read_files(paths: Iterable[Path], skip: Collection[Path] = ()) -> Iterator[File]:
    """Each file, and each data file of each folder or archive, other than those in `skip`."""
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
    while block := stream.read(1 << 22):
        _check_size(content.tell() + content.write(block), limit, name)
    return content.getvalue()


def _unpack(name: str, content: bytes) -> Iterator[File]:
    limit = limits.unpacked_limit(len(content))
    try:
        if content.startswith(b"\x1f\x8b"):
            content = _read_at_most(
                gzip.GzipFile(fileobj=io.BytesIO(content)), limit, f"{name}, unpacked"
            )
        if content.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                # The zipfile module yields no more of a member than its stated size.
                _check_size(
                    sum(entry.file_size for entry in archive.infolist()), limit, f"{name}, unpacked"
                )
                if "xl/workbook.xml" in archive.namelist():
                    _refuse_bare_formulas(name, archive)
                    yield from _worksheets(name, content, limit)
                    return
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
    except SlanError:
        raise
    except Exception as error:  # these libraries raise nearly anything on a damaged file
        raise SlanError(f"{name}: the archive cannot be read ({error}); copy it again.") from error


def _refuse_bare_formulas(name: str, archive: zipfile.ZipFile) -> None:
    """A program may write a formula without its result, which would read as an empty cell."""
    for member in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
        if b"</f>" in (content := archive.read(member)) and (cell := _BARE_FORMULA.search(content)):
            raise SlanError(
                f"{name}: the formula in cell {cell[1].decode()} has no result; open the file in "
                "a spreadsheet program, and save it."
            )


def _worksheets(name: str, content: bytes, limit: int) -> Iterator[File]:
    """Each filled sheet of an .xlsx file as CSV, so that it meets the same reader."""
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
