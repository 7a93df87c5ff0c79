"""A growing file or a pipe, as whole lines with their header."""

import io
import os
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .. import limits
from ..errors import SlanError
from ..readers.files import STANDARD_INPUT, File
from ..readers.tables.headers import is_header
from ..records.reader import NoMeasurements, Table
from ..rules.site import Site
from ..scores import Scores
from ..store.database import StoreError
from .ward import Ward

_POLL_SECONDS = 0.1
_BLOCK = 1 << 20
_TAIL = 256
_MOST_TITLE_LINES = 50


class Lines:
    """Cuts bytes into tables of whole lines, under the header that the stream last gave."""

    def __init__(self, name: str, site: Site) -> None:
        self._name = name
        self._site = site
        self._header = b""
        self.restart()

    def restart(self) -> None:
        """Begin a new file, which may or may not have a header of its own."""
        self.unfinished = b""
        self._count = 0

    def feed(self, block: bytes) -> Iterator[File]:
        """The table of the lines that these bytes complete, if there are any."""
        *lines, self.unfinished = (self.unfinished + block).split(b"\n")
        limits.require_at_most(
            len(self.unfinished),
            limits.LINE_BYTES,
            f"{self._name}: a line's length",
            "is it a table?",
        )
        while lines and (not self._header or not self._count):
            if is_header(lines[0], self._site):
                self._header = lines[0] + b"\n"
            elif self._header:
                break
            self._count += 1
            limits.require_at_most(
                self._count,
                _MOST_TITLE_LINES,
                f"{self._name}: the lines above a header with a time column",
                "add one",
            )
            del lines[0]
        if lines:
            yield File(self._name, self._header + b"\n".join(lines) + b"\n", self._count - 1)
            self._count += len(lines)


def follow_scores(
    ward: Ward, path: Path, stays: Table | None, patient: str | None
) -> Iterator[Scores | SlanError]:
    """The scores of lines as they arrive, and the error of each line that is refused.

    One bad line must not stop a ward's scoring, nor take its neighbours with it.
    """
    if stays is not None:
        ward.declare(stays)
    for arrival in _follow(path, ward.site):
        parts = [arrival]
        while parts:
            part = parts.pop()
            if isinstance(part, SlanError):
                yield part
                continue
            try:
                yield ward.run(part, patient=patient, line_by_line=True)
            except NoMeasurements:
                pass
            except StoreError:
                raise
            except SlanError as error:
                parts += _halves(part)[::-1] or [error]


def _follow(path: Path, site: Site) -> Iterator[File | SlanError]:
    """Ends when a pipe closes. A file is followed for ever, through renaming and truncation."""
    lines = Lines("stdin" if path == STANDARD_INPUT else str(path), site)
    if path == STANDARD_INPUT or not stat.S_ISREG(path.stat().st_mode):
        with io.FileIO(sys.stdin.fileno() if path == STANDARD_INPUT else path) as pipe:
            while block := pipe.read(_BLOCK):
                yield from lines.feed(block)
        yield from lines.feed(b"\n" if lines.unfinished else b"")
        return
    while True:
        with path.open("rb", buffering=0) as file:
            for block in _until_rotated(file, path):
                yield from lines.feed(block)
        if lines.unfinished:
            yield SlanError(
                f"{path} was rotated in the middle of a line, which is left out: "
                f"{lines.unfinished[:80]!r}"
            )
        lines.restart()


def _until_rotated(file: BinaryIO, path: Path) -> Iterator[bytes]:
    tail = b""
    replaced = False
    while True:
        # Reading the last bytes again shows a file that was emptied and has grown back meanwhile.
        file.seek(-len(tail), os.SEEK_CUR)
        block = file.read(_BLOCK)
        if not block.startswith(tail):
            return
        if fresh := block[len(tail) :]:
            tail = block[-_TAIL:]
            replaced = False
            yield fresh
        elif replaced:
            return
        else:
            # A writer may go on with the renamed file until it first writes to the new one.
            try:
                now = path.stat()
                replaced = not os.path.samestat(now, os.fstat(file.fileno())) and now.st_size > 0
            except FileNotFoundError:
                pass
            time.sleep(_POLL_SECONDS)


def _halves(part: File) -> list[File]:
    """A part as two, to find the line that was refused; none if it has a single line."""
    header, *lines = part.content.removesuffix(b"\n").split(b"\n")
    middle = len(lines) // 2
    pieces = ((0, lines[:middle]), (middle, lines[middle:])) if middle else ()
    return [
        File(part.name, b"\n".join([header, *half, b""]), part.skipped_lines + skip)
        for skip, half in pieces
    ]
