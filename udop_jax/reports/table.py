"""Extracted fields as CSV, with a row for each file."""

import csv
import json
import sys
from collections.abc import Mapping
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
                    f"{name}_confidence": found and round(found.confidence, 4),
                    f"{name}_text": found and found.text,
                }
        if not self._has_header:
            self._writer.writerow(map(_as_text, row))
            self._has_header = True
        self._writer.writerow(map(_as_text, row.values()))


def _as_text(cell: object) -> object:
    """A spreadsheet would run a page's `=1+1`."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
