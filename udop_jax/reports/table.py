"""Extracted fields as CSV, with a row for each file."""

import csv
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

# Where semicolons separate cells, a spreadsheet ignores our quotes.
_BEFORE_A_FORMULA = re.compile(r"^(?=[=+\-@\t\r])|(?<=[;\n\r])(?=[=+\-@])")


class CsvPrinter:
    """Each field has columns for its value, confidence and text. A list is JSON in one cell."""

    def __init__(self) -> None:
        self._writer, self._has_header = csv.writer(sys.stdout, lineterminator="\n"), False

    def print(self, file: str, fields: Mapping[str, Any]) -> None:
        row: dict[str, object] = {"file": file}
        for name, found in fields.items():
            if isinstance(found, list):
                values = [
                    {key: own and own.value for key, own in record.items()} for record in found
                ]
                row[name] = json.dumps(values, ensure_ascii=False)
            else:
                row |= {
                    name: found and found.value,
                    _beside(f"{name}_confidence", fields): found and round(found.confidence, 4),
                    _beside(f"{name}_text", fields): found and found.text,
                }
        if not self._has_header:
            self._writer.writerow(map(_as_text, row))
            self._has_header = True
        self._writer.writerow(map(_as_text, row.values()))


def _beside(column: str, fields: Mapping[str, Any]) -> str:
    """A field may have that name itself."""
    return _beside(f"{column}_", fields) if column in fields else column


def _as_text(cell: object) -> object:
    """A spreadsheet would run a page's `=1+1`."""
    return _BEFORE_A_FORMULA.sub("'", cell) if isinstance(cell, str) else cell
