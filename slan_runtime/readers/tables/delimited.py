"""Parse files into sheets: delimited text with pyarrow's parser, and Parquet."""

import csv
import io
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ... import limits
from ...arrays import ranges
from ...errors import SlanError
from ...ingest_report import IngestReport
from ...rules.site import Site
from ..files import File
from .headers import Header, check_columns, find_header, role_of
from .sheets import Sheet

_BYTES_PER_SHEET = 16_000_000


def read_sheets(files: Iterable[File], site: Site, report: IngestReport) -> Iterator[Sheet]:
    """Parse files into sheets.

    A file per patient is common, so neighbouring files with the same header share a sheet.
    """
    shared_header = Header(0, "", ())
    bodies: list[File] = []
    size = 0
    is_full = False
    for file in files:
        if file.content.startswith(b"PAR1"):
            yield _read_parquet(file, site)
            continue
        header, body = _split_header(file, site, shared_header)
        if file.worksheet and not _names_any_role(header, site):
            report.note(f"{file.name}: the sheet holds no table of patients, and was not read.")
            continue
        if header.line and not file.skipped_lines:
            report.note(
                f"{file.name}: the header is in line {header.line + 1}; the lines above were not "
                "read."
            )
        # A quoted cell may hold a line break, and then counting lines would not tell which file a
        # row is from. So such a file gets a sheet to itself.
        has_quotes = b'"' in body.content
        if bodies and (is_full or has_quotes or header != shared_header):
            yield _parse(shared_header, bodies, site)
            bodies = []
            size = 0
        shared_header = header
        bodies.append(body)
        size += len(body.content)
        is_full = has_quotes or size > _BYTES_PER_SHEET
    if bodies:
        yield _parse(shared_header, bodies, site)


def _names_any_role(header: Header, site: Site) -> bool:
    return any(role_of(column) or column in site.columns.values() for column in header.columns)


def _split_header(file: File, site: Site, previous: Header) -> tuple[Header, File]:
    """Split a file into its header and the lines below it."""
    content = _as_plain_text(file, site)
    _check_line_lengths(file.name, content)
    try:
        header, start = find_header(content, site, previous)
    except csv.Error as error:
        raise SlanError(f"{file.name}: its first lines are not a table ({error}).") from error
    check_columns(file.name, header.columns)
    return header, File(file.name, content[start:].removesuffix(b"\n") + b"\n", file.skipped_lines)


def _as_plain_text(file: File, site: Site) -> bytes:
    """Convert a file's content to UTF-8 with Unix line ends."""
    encoding = site.encoding if site.encoding and not file.worksheet else "utf-8-sig"
    try:
        content = file.content.decode(encoding).encode()
    except UnicodeError as error:
        raise SlanError(
            f"{file.name} is not {site.encoding or 'UTF-8'} text ({error}). Save it as CSV UTF-8, "
            '.xlsx or Parquet, or state its encoding in the --site file, as in encoding = "cp1252".'
        ) from error
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content


def _check_line_lengths(name: str, content: bytes) -> None:
    start = 0
    while len(content) - start > limits.LINE_BYTES:
        line_end = content.rfind(b"\n", start, start + limits.LINE_BYTES + 1)
        if line_end < 0:
            raise SlanError(
                f"{name}: a line is past the limit of {limits.LINE_BYTES:,} bytes; is it a table?"
            )
        start = line_end + 1


def _parse(header: Header, bodies: list[File], site: Site) -> Sheet:
    """Parse the bodies of files that share a header into one sheet."""
    columns = [column or f"unnamed column {i + 1}" for i, column in enumerate(header.columns)]
    check_columns(bodies[0].name, columns)
    origin = _line_origins(header, bodies, site)

    content = b"".join(body.content for body in bodies)
    rows: np.ndarray | slice = slice(None)
    try:
        table = _read_csv(content, columns, header.delimiter)
        has_space_before_quote = f'{header.delimiter} "'.encode() in content
        is_regular = len(table) == len(origin.file) and not has_space_before_quote
    except pa.ArrowInvalid:
        is_regular = False
    if not is_regular:
        content, rows = _with_equal_rows(content, header, origin)
        table = _read_csv(content, columns, header.delimiter)
    sheet = Sheet(table.to_pandas(), origin.file[rows], origin.line[rows], site, header.delimiter)
    return sheet.without_fillers()


def _line_origins(header: Header, bodies: list[File], site: Site) -> Sheet:
    """Make a sheet without cells that gives the file and number of each line of the bodies."""
    counts = np.array([body.content.count(b"\n") for body in bodies])
    first = np.array([header.line + 2 + body.skipped_lines for body in bodies])
    codes, names = pd.factorize(pd.Index([body.name for body in bodies], dtype="str"))
    file = pd.Categorical.from_codes(np.repeat(codes.astype(np.int32), counts), names)
    return Sheet(pd.DataFrame(), file, ranges(first, first + counts).astype(np.int32), site)


def _read_csv(content: bytes, columns: list[str], delimiter: str) -> pa.Table:
    return pa.csv.read_csv(
        pa.BufferReader(content),
        pa.csv.ReadOptions(column_names=columns, block_size=1 << 22),
        pa.csv.ParseOptions(
            delimiter=delimiter, ignore_empty_lines=False, newlines_in_values=b'"' in content
        ),
        pa.csv.ConvertOptions(
            column_types=dict.fromkeys(columns, pa.dictionary(pa.int32(), pa.string()))
        ),
    )


def _with_equal_rows(content: bytes, header: Header, origin: Sheet) -> tuple[bytes, np.ndarray]:
    """Rewrite each row with the header's number of cells, and give the line on which it starts.

    People and spreadsheets drop or add empty cells at the end of a row.
    """
    width = len(header.columns)
    text = io.StringIO()
    starts = [0]

    reader = csv.reader(
        io.StringIO(content.decode()),
        delimiter=header.delimiter,
        skipinitialspace=True,
        strict=True,
    )
    writer = csv.writer(text, delimiter=header.delimiter, lineterminator="\n")
    try:
        for row in reader:
            if any(cell.strip() for cell in row[width:]):
                raise csv.Error(
                    f"{len(row)} cells under {width} columns; quote any cell that "
                    f"holds {header.delimiter!r}"
                )
            writer.writerow(row[:width] + [""] * (width - len(row)))
            starts.append(reader.line_num)
    except csv.Error as error:
        raise SlanError(f"{origin.where(starts[-1])}: {error}.") from error
    return text.getvalue().encode(), np.array(starts[:-1])


def _read_parquet(file: File, site: Site) -> Sheet:
    from pyarrow.parquet import ParquetFile  # deferred, since it is slow to import

    try:
        source = ParquetFile(pa.BufferReader(file.content))
        groups = map(source.metadata.row_group, range(source.num_row_groups))
        size = sum(max(g.total_byte_size, g.num_rows * g.num_columns) for g in groups)
        limit = limits.unpacked_limit(len(file.content))
        limits.require_at_most(size, limit, f"{file.name}, unpacked: its size in bytes", "split it")
        frame = source.read().to_pandas(strings_to_categorical=True)
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise SlanError(
            f"{file.name}: the Parquet file cannot be read ({error}); copy it again."
        ) from error
    return Sheet.of(frame, file.name, site)
