"""The rows of a label file: CSV, a workbook, or JSON lines."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import python_calamine

from udop_jax.documents.files import contents
from udop_jax.errors import UdopError, reading
from udop_jax.fields.text import folded

FILE = "file"

_FILE_HEADINGS = {FILE, "filename", "file_name", "path", "file_path"}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_ROWS_ABOVE_THE_HEADER = 50


class Row(NamedTuple):
    """Cells are strings, or the numbers, dates and lists of a format that has them."""

    line: int
    cells: dict[str, Any]


def column_name(heading: object) -> str:
    """`Due Date` and `due_date` are one column."""
    name = re.sub(r"[\s_-]+", "_", folded(str(heading))).strip("_")
    return FILE if name in _FILE_HEADINGS else name


def read_rows(path: Path) -> list[Row]:
    with reading(path, "a label file"):
        content = contents(path)
        if path.suffix.lower() in _WORKBOOKS:
            rows = _table(_workbook_sheets(content))
        elif path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            rows = list(_json_rows(_text(content)))
        else:
            rows = _table(_delimited(_text(content), mark) for mark in ",;\t|")
        if not rows:
            raise UdopError("has no rows of labels")
        for row in rows:
            if not str(row.cells.get(FILE) or "").strip():
                raise UdopError(f"line {row.line} names no file")
        return rows


def _text(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UdopError("is not in UTF-8; save it as 'CSV UTF-8', or as a workbook") from error


def _delimited(text: str, mark: str) -> Iterator[tuple[int, Sequence[Any]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise UdopError(f"line {reader.line_num}: {error}") from error


def _workbook_sheets(content: bytes) -> Iterator[Iterator[tuple[int, Sequence[Any]]]]:
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in book.sheet_names:
            yield enumerate(book.get_sheet_by_name(name).to_python(skip_empty_area=False), 1)
    except python_calamine.CalamineError as error:
        raise UdopError(f"not a workbook that opens without a password: {error}") from error


def _table(candidates: Iterable[Iterator[tuple[int, Sequence[Any]]]]) -> list[Row]:
    """Of the first sheet, or the first separator, that gives a header with a `file` column."""
    for lines in candidates:
        for _, cells in itertools.islice(lines, _ROWS_ABOVE_THE_HEADER):
            names = list(map(column_name, cells))
            if FILE in names and sum(map(bool, names)) > 1:
                if twice := next((name for name in names if name and names.count(name) > 1), None):
                    raise UdopError(f"has two columns called '{twice}'")
                return [row for own in lines if (row := _row(names, *own))]
    raise UdopError("has no header with a column called 'file' and a column of labels")


def _row(names: list[str], line: int, cells: Sequence[Any]) -> Row | None:
    if not any(str(cell).strip() for cell in cells) or list(map(column_name, cells)) == names:
        return None
    if any(str(cell).strip() for cell in cells[len(names) :]):
        raise UdopError(
            f"line {line} has more cells than the header; quote those that hold a comma"
        )
    pairs = itertools.zip_longest(names, cells[: len(names)], fillvalue="")
    return Row(line, {name: cell for name, cell in pairs if name})


def _json_rows(text: str) -> Iterator[Row]:
    """One object on each line, or one list of them."""
    options: dict[str, Any] = {"parse_float": Decimal, "object_hook": _with_column_names}
    parts = [text] if text.lstrip().startswith("[") else text.split("\n")
    for line, part in enumerate(parts, 1):
        with reading(f"line {line}", "JSON"):
            parsed = json.loads(part, **options) if part.strip() else []
            for place, cells in enumerate(parsed if isinstance(parsed, list) else [parsed]):
                if not isinstance(cells, dict):
                    raise ValueError('expected objects such as {"file": ..., "total": ...}')
                yield Row(line + place, cells)


def _with_column_names(record: dict[str, Any]) -> dict[str, Any]:
    return {column_name(key): value for key, value in record.items()}
