"""The rows of a label file: CSV, a workbook, or JSON lines."""

import csv
import io
import itertools
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl

from udop_jax.documents.files import contents
from udop_jax.errors import UdopError, reading
from udop_jax.fields.text import folded

FILE = "file"
ERROR = re.compile(r"#N/A|#(REF|DIV/0|VALUE|NUM|NULL)!|#NAME\?|#{4,}|an unsaved formula")

_FILE_HEADINGS = {FILE, "filename", "file_name", "path", "file_path"}
_WORKBOOKS = (".xlsx", ".xlsm")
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
            tables = {name: own for name, lines in _sheets(content) if (own := _table(lines))}
            if len(tables) > 1:
                raise UdopError(
                    f"has labels on the sheets {' and '.join(tables)}; join them in one"
                )
            rows = next(iter(tables.values()), None)
        elif path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            rows = list(_json_rows(_text(content)))
        else:
            tried = (_table(_delimited(_text(content), mark)) for mark in ",;\t|")
            rows = next((own for own in tried if own is not None), None)
        if rows is None:
            raise UdopError("has no header with a column called 'file' and a column of labels")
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
        for cells in reader:
            is_open = cells and "\n" in cells[-1] and text.count('"') % 2
            if is_open and len(cells) > 1:
                raise UdopError(f"a quotation mark before {cells[-1][:20]!r} is never closed")
            yield reader.line_num, cells
    except csv.Error as error:
        raise UdopError(f"line {reader.line_num}: {error}") from error


def _sheets(content: bytes) -> Iterator[tuple[str, Iterator[tuple[int, Sequence[Any]]]]]:
    """A merged cell's value is in each row that it covers."""
    try:
        book, formulas = (
            openpyxl.load_workbook(io.BytesIO(content), data_only=own) for own in (True, False)
        )
    except zipfile.BadZipFile as error:
        raise UdopError("not a workbook, or one that is cut short or has a password") from error

    def value(cell: Any) -> Any:
        # A formula whose result is an empty string is saved with that type.
        if cell.value is None and cell.data_type == "n":
            is_formula = formulas[cell.parent.title][cell.coordinate].data_type == "f"
            return "an unsaved formula" if is_formula else ""
        return "" if cell.value is None else _as_shown(cell.value, cell.number_format)

    for sheet in book.worksheets:
        rows = [list(map(value, row)) for row in sheet.iter_rows(min_row=1, min_col=1)]
        for left, top, _, bottom in (own.bounds for own in sheet.merged_cells.ranges):
            for row in rows[top:bottom]:
                row[left - 1] = rows[top - 1][left - 1]
        yield sheet.title, enumerate(rows, 1)


def _as_shown(value: Any, number_format: str) -> Any:
    """Whoever checked a cell against its page saw it rounded, or with its zeros in front."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if re.fullmatch("00+", number_format):
        return f"{value:0{len(number_format)}.0f}"
    if shown := re.search(r"0(?:\.(0+))?(%?)(?![.0#E])", number_format):
        places = len(shown[1] or "")
        if shown[2]:
            return f"{value:.{places}%}"
        return round(value, places) if places > 1 else value
    return value


def _table(lines: Iterator[tuple[int, Sequence[Any]]]) -> list[Row] | None:
    """None without a header that has a `file` column."""
    for _, cells in itertools.islice(lines, _ROWS_ABOVE_THE_HEADER):
        names = list(map(column_name, cells))
        if FILE in names and sum(map(bool, names)) > 1:
            if twice := next((name for name in names if name and names.count(name) > 1), None):
                raise UdopError(f"has two columns called '{twice}'")
            while not names[-1]:
                names.pop()
            return [row for own in lines if (row := _row(names, *own))]
    return None


def _row(names: list[str], line: int, cells: Sequence[Any]) -> Row | None:
    if (
        not any(str(cell).strip() for cell in cells)
        or list(map(column_name, cells[: len(names)])) == names
    ):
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
