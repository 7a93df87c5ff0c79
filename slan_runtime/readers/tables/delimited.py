"""Files to sheets: delimited text with pyarrow's parser, and Parquet."""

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
    """Neighbouring files with one header are parsed together: a file per patient is common."""
    header, bodies, size = Header(0, "", ()), list[File](), 0
    for file in files:
        if file.content.startswith(b"PAR1"):
            yield _parquet(file, site)
            continue
        own, body = _split(file, site, header)
        if file.worksheet and not any(
            role_of(c) or c in site.columns.values() for c in own.columns
        ):
            report.note(f"{file.name}: the sheet holds no table of patients, and was not read.")
            continue
        if own.line and not file.skipped_lines:
            report.note(
                f"{file.name}: the header is in line {own.line + 1}; the lines above were not read."
            )
        # A quoted cell may hold a line break, and then lines no longer tell which file a row is
        # from.
        alone = b'"' in body.content
        if bodies and (alone or own != header or size > _BYTES_PER_SHEET):
            yield _parse(header, bodies, site)
            bodies, size = [], 0
        header, size = own, size + len(body.content) + alone * _BYTES_PER_SHEET
        bodies.append(body)
    if bodies:
        yield _parse(header, bodies, site)


def _split(file: File, site: Site, likely: Header) -> tuple[Header, File]:
    """The header, and the lines below it as UTF-8 with plain line ends."""
    try:
        content = file.content.decode(
            site.encoding if site.encoding and not file.worksheet else "utf-8-sig"
        ).encode()
    except UnicodeError as error:
        raise SlanError(
            f"{file.name} is not {site.encoding or 'UTF-8'} text ({error}). Save it as CSV UTF-8, "
            '.xlsx or Parquet, or state its encoding in the --site file, as in encoding = "cp1252".'
        ) from error
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    start = 0
    while len(content) - start > limits.LINE_BYTES:
        if not (start := content.rfind(b"\n", start, start + limits.LINE_BYTES + 1) + 1):
            raise SlanError(
                f"{file.name}: a line is past the limit of "
                f"{limits.LINE_BYTES:,} bytes; is it a table?"
            )
    try:
        header, start = find_header(content, site, likely)
    except csv.Error as error:
        raise SlanError(f"{file.name}: its first lines are not a table ({error}).") from error
    check_columns(file.name, header.columns)
    return header, File(file.name, content[start:].removesuffix(b"\n") + b"\n", file.skipped_lines)


def _parse(header: Header, bodies: list[File], site: Site) -> Sheet:
    columns = [column or f"unnamed column {i + 1}" for i, column in enumerate(header.columns)]
    check_columns(bodies[0].name, columns)
    counts = np.array([body.content.count(b"\n") for body in bodies])
    first = np.array([header.line + 2 + body.skipped_lines for body in bodies])
    codes, names = pd.factorize(pd.Index([body.name for body in bodies], dtype="str"))
    file = pd.Categorical.from_codes(np.repeat(codes.astype(np.int32), counts), names)
    origin = Sheet(pd.DataFrame(), file, ranges(first, first + counts).astype(np.int32), site)

    content = b"".join(body.content for body in bodies)
    rows: np.ndarray | slice = slice(None)
    try:
        table = _arrow(content, columns, header.delimiter)
        regular = len(table) == len(file) and f'{header.delimiter} "'.encode() not in content
    except pa.ArrowInvalid:
        regular = False
    if not regular:
        content, rows = _regular(content, header, origin)
        table = _arrow(content, columns, header.delimiter)
    sheet = Sheet(table.to_pandas(), file[rows], origin.line[rows], site, header.delimiter)
    return sheet.without_fillers()


def _arrow(content: bytes, columns: list[str], delimiter: str) -> pa.Table:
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


def _regular(content: bytes, header: Header, origin: Sheet) -> tuple[bytes, np.ndarray]:
    """The rows with exactly the header's number of cells each, and the line on which each starts.

    People and spreadsheets drop or add empty cells at the end of a row.
    """
    width, text, starts = len(header.columns), io.StringIO(), [0]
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


def _parquet(file: File, site: Site) -> Sheet:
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
