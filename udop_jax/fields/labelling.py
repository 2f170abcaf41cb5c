"""From a label file's rows to each document's labels, and the fields that its columns are."""

import collections
import dataclasses
import datetime
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, get_args

import babel

from udop_jax.documents.labels import Claim, Labels, Query
from udop_jax.errors import UdopError, reading, unknown
from udop_jax.fields import dates
from udop_jax.fields.field import Field, FieldType, plain_amount
from udop_jax.fields.sheets import ERROR, FILE, Row, column_name, read_rows
from udop_jax.fields.text import folded

MAX_FIELDS = 100

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(["validation", "valid", "val", "dev"], "validation")
_NOT_FIELDS = {FILE, "split", "group", "class", "question", "answer"}
_CLAIM = {"statement", "holds"}
_HOLDS = dict.fromkeys(["true", "yes", "1", "entailment"], True)
_HOLDS |= dict.fromkeys(["false", "no", "0", "not entailment"], False)
_NO_VALUE = {"", "-", "n/a", "null", "nan"}
_MONEY = re.compile(
    r"(^|_)(\w*(total|amount|price|betrag)|tax|vat|net|cost|fee|sum|balance|cash|change|paid"
    r"|discount|montant)s?($|_)|額|合計|税"
)
_EXPONENT = re.compile(r"\d[.,]\d+E\+\d\d")
_DATE, _SERIAL = re.compile(r"(^|_)(date|datum|due|issued)($|_)|日付"), re.compile(r"[345]\d{4}")
_IDENTIFIER = re.compile(r"(^|_)(id|no|nr|number|code)\.?$|番号")


@dataclasses.dataclass(frozen=True)
class Entry:
    """What the label file says of one document. `size` is that of the page, for its regions."""

    labels: Labels = dataclasses.field(default_factory=Labels)
    split: str | None = None
    group: str | None = None
    size: tuple[float, float] | None = None


class LabelFile(NamedTuple):
    fields: tuple[Field, ...]
    entries: dict[str, Entry]


def read_labels(path: Path, types: Sequence[str] = (), locale: str | None = None) -> LabelFile:
    """`types` are such as `total=amount` or `due=date:de_DE`. Other columns' types are inferred."""
    rows = read_rows(path)
    with reading(path, "a label file"):
        columns: dict[tuple[str | None, str], list[Any]] = {}
        for row in rows:
            for group, name, cell in _cells(row):
                columns.setdefault((group, name), []).extend([cell] * (_text(cell) is not None))
        names = {name for row in rows for name in row.cells}
        if "question" in names and "answer" not in names:
            raise UdopError("has a column 'question', but none called 'answer'")
        if "holds" in names and "statement" not in names:
            raise UdopError("has a column 'holds', but none called 'statement'")
        _spell_classes_alike(rows)
        if len(columns) > MAX_FIELDS:
            raise UdopError(f"has {len(columns)} fields; the limit is {MAX_FIELDS}")
        given = _given_types(types, [Field(name, group=group).path for group, name in columns])
        fields, readers = [], []
        for (group, name), cells in columns.items():
            field = Field(name, group=group)
            kind, own = given.get(field.path, (None, None))
            field = dataclasses.replace(field, locale=_locale(own or locale))
            fields.append(field := dataclasses.replace(field, type=kind or _type(field, cells)))
            _check_undamaged(field, cells, is_typed=kind is not None)
            readers.append(_as_the_column_is_written(field, cells))
        entries: dict[str, Entry] = {}
        for row in rows:
            with reading(f"line {row.line}", "a row of labels"):
                file = _text(row.cells[FILE]) or ""
                entries[file] = _joined(entries.get(file), _entry(row, readers))
        return LabelFile(tuple(fields), entries)


def _spell_classes_alike(rows: list[Row]) -> None:
    """`Invoice` and `invoice` are one class, under the commoner spelling."""
    counts = collections.Counter(_text(row.cells.get("class")) or "" for row in rows)
    usual = {folded(name): name for name, _ in reversed(counts.most_common())}
    for row in rows:
        if name := _text(row.cells.get("class")):
            row.cells["class"] = usual[folded(name)]


def _cells(row: Row) -> Iterator[tuple[str | None, str, Any]]:
    for name, cell in row.cells.items():
        if name in _NOT_FIELDS or (name in _CLAIM and _CLAIM.issubset(row.cells)):
            continue
        if isinstance(cell, dict) or (
            isinstance(cell, list) and not all(isinstance(r, dict) for r in cell)
        ):
            raise UdopError(f"line {row.line}: {name} must be one value, or a list of records")
        if isinstance(cell, list):
            yield from ((name, column, own) for record in cell for column, own in record.items())
        elif cell is not None:
            yield None, name, cell


def _text(cell: Any) -> str | None:
    """A workbook's and JSON's own numbers and dates are written in one plain way."""
    if isinstance(cell, list | dict):
        raise UdopError("a record's values cannot be lists or records")
    if isinstance(cell, datetime.date):
        return cell.isoformat()[:10]
    if isinstance(cell, float | Decimal):
        cell = plain_amount(Decimal(f"{cell:.15g}"))
    text = re.sub(r"^([$€£¥]) ?-$", r"\g<1>0", " ".join(str(cell).split()))  # An accountant's zero.
    return None if cell is None or text.lower() in _NO_VALUE else text


def _locale(name: str | None) -> str | None:
    try:
        return name and str(babel.Locale.parse(name.replace("-", "_")))
    except (ValueError, babel.UnknownLocaleError) as error:
        raise UdopError(f"'{name}' is no locale; give one such as de_DE or ja") from error


def _given_types(types: Sequence[str], paths: list[str]) -> dict[str, tuple[Any, str | None]]:
    given = {}
    for text in types:
        name, _, rest = text.partition("=")
        kind, _, locale = rest.partition(":")
        if column_name(name) not in paths:
            raise unknown("field", name, paths)
        if kind not in get_args(FieldType):
            raise UdopError(f"expected {name}=text, {name}=date or {name}=amount, not '{text}'")
        given[column_name(name)] = kind, locale or None
    return given


def _type(field: Field, cells: list[Any]) -> FieldType:
    """Bare digits may be an invoice's number, so they are an amount only under a name for one."""
    texts = [_text(cell) or "" for cell in cells]

    def most_are(kind: FieldType) -> bool:
        own = dataclasses.replace(field, type=kind)
        return sum(bool(own.readings(text)) for text in texts) > len(texts) / 2

    if most_are("date"):
        return "date"
    if _IDENTIFIER.search(field.name) or any(re.fullmatch(r"0\d+", text) for text in texts):
        return "text"
    is_marked = any(re.search(r"\d[.,]\d\d?$|[$€£¥円]", folded(text)) for text in texts)
    is_marked |= any(isinstance(cell, Decimal) for cell in cells)  # JSON's `50000.0`.
    return "amount" if most_are("amount") and (is_marked or _MONEY.search(field.name)) else "text"


def _check_undamaged(field: Field, cells: list[Any], is_typed: bool) -> None:
    """A spreadsheet saves a long number with an exponent, and an unformatted date as a count."""
    texts = [] if is_typed else [_text(cell) or "" for cell in cells]
    if rounded := next(filter(_EXPONENT.fullmatch, texts), None):
        raise UdopError(
            f"{field.path} has '{rounded}', a number that has lost digits; format that column "
            f"as text and save again, or give --field {field.path}=text"
        )
    if texts and _DATE.search(field.name) and all(map(_SERIAL.fullmatch, texts)):
        raise UdopError(
            f"{field.path} has '{texts[0]}', a spreadsheet's count of days; format that column "
            f"as dates and save again, or give --field {field.path}=text"
        )


def _as_the_column_is_written(field: Field, cells: list[Any]) -> Field:
    """A spreadsheet's way with dates and decimals need not be its pages'. Its cells show it."""
    texts = [folded(cell) for cell in cells if isinstance(cell, str)]
    if field.type == "date":
        read = (dates.readings(text, field.locale) for text in texts)
        orders = {own[0].day_first for own in read if len(own) == 1} - {None}
        by_locale = dates.day_comes_first(field.locale) if field.locale and not orders else None
        return dataclasses.replace(field, day_first=orders.pop() if len(orders) == 1 else by_locale)
    signs = {own[1] for text in texts if (own := re.search(r"([.,])(\d\d?|\d{4,})\D*$", text))}
    # Three digits after the column's decimal sign are a fraction, unless that sign also groups.
    groups = any(text.count(sign) > 1 for sign in signs for text in texts)
    if field.type == "amount" and len(signs) == 1 and not groups:
        return dataclasses.replace(field, locale="en_US" if "." in signs else "de_DE")
    return field


def _value(field: Field, cell: Any) -> str | None:
    text = _text(cell)
    if text is None or (
        field.type == "amount" and not isinstance(cell, str | bool | datetime.date)
    ):
        return text
    if (value := field.value(text)) is not None:
        return value
    if field.readings(text):
        raise UdopError(
            f"{field.path} is '{text}', which is two dates; give --locale, such as en_GB"
        )
    raise UdopError(
        f"{field.path} is '{text}', which is no {field.type}; "
        f"mend it, or give --field {field.path}=text"
    )


def _entry(row: Row, readers: list[Field]) -> Entry:
    """An empty cell says that the document has no such value. A missing key in JSON does too."""
    cells = row.cells
    if error := next((own for own in cells.values() if ERROR.fullmatch(str(own))), None):
        raise UdopError(f"a cell holds {error}; give its value, or empty it if there is none")
    fields = {
        own.name: tuple(filter(None, [_value(own, cells.get(own.name))]))
        for own in readers
        if not own.group
    }
    records = {
        group: tuple(
            {
                own.name: value
                for own in readers
                if own.group == group and (value := _value(own, record.get(own.name)))
            }
            for record in cells.get(group) or ()
        )
        for group in dict.fromkeys(own.group for own in readers if own.group)
    }
    if not any((*fields.values(), *records.values())):  # It has yet to be filled in.
        fields, records = {}, {}
    question, split = _text(cells.get("question")), folded(_text(cells.get("split")) or "")
    answers = cells["answer"] if isinstance(cells.get("answer"), list) else [cells.get("answer")]
    queries = (Query(question, tuple(filter(None, map(_text, answers)))),) if question else ()
    if split and split not in _SPLITS:
        raise unknown("split", split, set(_SPLITS.values()))
    labels = Labels(_text(cells.get("class")), None, fields, records, queries, _claims(cells))
    return Entry(labels, _SPLITS.get(split), _text(cells.get("group")))


def _claims(cells: dict[str, Any]) -> tuple[Claim, ...]:
    if not (_CLAIM.issubset(cells) and (statement := _text(cells["statement"]))):
        return ()
    holds = (_text(cells["holds"]) or "").lower()
    if holds not in _HOLDS:
        raise UdopError(f"holds is '{holds}'; expected true or false")
    return (Claim(statement, _HOLDS[holds]),)


def _joined(earlier: Entry | None, entry: Entry) -> Entry:
    """A file has a row for each question or statement. What else they say of it must agree."""
    if earlier is None:
        return entry

    def agreed(one: Any, other: Any) -> Any:
        if one and other and one != other:
            raise UdopError(
                "its file has an earlier row, with other labels; line items need JSON lines"
            )
        return one or other

    one, other = earlier.labels, entry.labels
    labels = Labels(
        agreed(one.category, other.category),
        fields=agreed(one.fields, other.fields),
        records=agreed(one.records, other.records),
        queries=tuple(dict.fromkeys(one.queries + other.queries)),
        claims=tuple(dict.fromkeys(one.claims + other.claims)),
    )
    if len({claim.text for claim in labels.claims}) < len(labels.claims):
        raise UdopError("its statement has an earlier row, which says the opposite")
    return Entry(labels, agreed(earlier.split, entry.split), agreed(earlier.group, entry.group))
