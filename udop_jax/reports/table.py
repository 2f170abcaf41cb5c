"""Extracted fields as CSV, with a row for each file."""

import csv
import json
import sys
from collections.abc import Mapping
from typing import Any

from udop_jax.objectives.copying import Found

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class CsvPrinter:
    """Each field has a column of values and one of confidences. A list is JSON in one cell."""

    def __init__(self) -> None:
        self._writer, self._has_header = csv.writer(sys.stdout, lineterminator="\n"), False

    def print(self, file: str, fields: Mapping[str, Any]) -> None:
        row: dict[str, object] = {"file": file}
        for name, found in fields.items():
            if isinstance(found, list):
                values = [{key: _value(own) for key, own in record.items()} for record in found]
                row[name] = json.dumps(values, ensure_ascii=False)
            else:
                row |= {
                    name: _value(found),
                    f"{name}_confidence": found and round(found.confidence, 4),
                }
        if not self._has_header:
            self._writer.writerow(map(_as_text, row))
            self._has_header = True
        self._writer.writerow(map(_as_text, row.values()))


def _value(found: Found | None) -> object:
    return None if found is None else found.text if found.value is None else found.value


def _as_text(cell: object) -> object:
    """A spreadsheet would run a page's `=1+1`."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
