"""Information extraction from a key to its values, in the labels' own spelling.

    prompt   Information Extraction on PWC. leaderboard entry
    target   <other_0> Parsing <other_1> 93.1 <other_0> Tagging <other_1> 97.2

`<other_0>` starts a value, and `<other_1>` the next column of a record.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from udop_jax.documents.document import Document
from udop_jax.documents.labels import Labels
from udop_jax.errors import unknown
from udop_jax.fields.field import Field
from udop_jax.fields.sheets import column_name
from udop_jax.objectives.copying import Found, likeliest_windows, said
from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.prompting import Prompting, Replies
from udop_jax.objectives.question import Decoded, open_ended
from udop_jax.objectives.windows import Window
from udop_jax.text.vocabulary import EOS, Vocabulary

Value = Found | dict[str, Found | None]
"""A key's value is a record if the key names a list."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeyValues(Prompting[list[Value]]):
    fields: tuple[Field, ...]
    prompt: str = "Information Extraction."
    kind: ClassVar[str] = "key_values"

    @property
    def keys(self) -> dict[str, list[Field]]:
        """Each has one field, or a list's columns."""
        names = dict.fromkeys(own.group or own.name for own in self.fields)
        return {key: [f for f in self.fields if (f.group or f.name) == key] for key in names}

    def asking(self, key: str) -> "KeyValues":
        by_name = {column_name(own): own for own in self.keys}
        if column_name(key) not in by_name:
            raise unknown("key", key, self.keys)
        return dataclasses.replace(self, subject=_worded(by_name[column_name(key)]))

    def queries(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths
    ) -> list[Example]:
        return list(map(open_ended, super().queries(document, vocabulary, lengths)))

    def labelled_subjects(self, document: Document) -> list[str]:
        return list(map(_worded, self.keys))

    def _true(self, labels: Labels, key: str) -> list[list[str]] | None:
        """Each value's cells."""
        columns = self.keys[key]
        if not columns[0].group:
            return [[own] for own in labels.fields[key]] if key in labels.fields else None
        rows = [[own.get(c.name, "") for c in columns] for own in labels.records.get(key, ())]
        return rows if key in labels.records else None

    def targets(
        self, document: Document, number: int, windows: Sequence[Window], vocabulary: Vocabulary
    ) -> list[list[int]] | None:
        """A value is taught wherever the most of it is printed."""
        key, columns = list(self.keys.items())[number]
        if (rows := self._true(document.labels, key)) is None:
            return None
        first, later = vocabulary.added("<other_0>"), vocabulary.added("<other_1>")
        targets: list[list[int]] = [[] for _ in windows]
        for cells in rows:
            counts = [_printed_cells(columns, cells, window) for window in windows]
            is_printed = [count == max(counts) > 0 for count in counts]
            for place in likeliest_windows(" ".join([_worded(key), *cells]), windows, is_printed):
                for column, cell in enumerate(cells):
                    text = vocabulary.encode_words([cell])[0] if cell else []
                    targets[place] += [later if column else first, *text]
        return targets

    def read(self, subject: str, replies: Replies, vocabulary: Vocabulary) -> list[Value]:
        """The most confident value, or all the windows' values if a key can have several."""
        columns = next(own for key, own in self.keys.items() if _worded(key) == subject)
        rows = [list(_rows(columns, *reply, vocabulary)) for reply in replies]
        if not (columns[0].group or columns[0].repeats):
            singles = (found for own in rows for found, *_ in own if found)
            return [*sorted(singles, key=lambda found: -found.confidence)[:1]]
        kept: dict[tuple[object, int], list[Found | None]] = {}
        for own in rows:  # Windows overlap, so a value counts as often as any one of them has it.
            counts = collections.Counter[object]()
            for row in own:
                counts[texts := tuple(cell and cell.plain.lower() for cell in row)] += 1
                kept.setdefault((texts, counts[texts]), row)
        if columns[0].group:
            return [dict(zip((c.name for c in columns), row, strict=True)) for row in kept.values()]
        return [found for found, *_ in kept.values() if found]

    def compare(self, document: Document, answer: list[list[Value]]) -> tuple[Any, Any]:
        """By key, each value's cells by column. A true cell has all the spellings that count."""
        labels, found = document.labels, {}
        for key, values in zip(self.keys, answer, strict=True):
            records = (own if isinstance(own, dict) else {"": own} for own in values)
            found[key] = [{name: c.plain for name, c in own.items() if c} for own in records]

        def spellings(path: str, value: str) -> list[str]:
            return [value, *labels.variants.get(path, {}).get(value, ())]

        true = {key: [{"": spellings(key, v)} for v in own] for key, own in labels.fields.items()}
        for key, rows in labels.records.items():
            true[key] = [{n: spellings(f"{key}.{n}", v) for n, v in row.items()} for row in rows]
        return true, found


def _worded(key: str) -> str:
    return " ".join(key.replace("_", " ").split())


def _printed_cells(columns: list[Field], cells: list[str], window: Window) -> int:
    pairs = zip(columns, cells, strict=True)
    return sum(bool(cell and column.places_of_label(cell, window.text)) for column, cell in pairs)


def _rows(
    columns: list[Field], window: Window, decoded: Decoded, vocabulary: Vocabulary
) -> Iterator[list[Found | None]]:
    first, later = vocabulary.added("<other_0>"), vocabulary.added("<other_1>")
    tokens, rows = decoded.tokens.tolist(), list[list[Found | None]]()
    starts = [place for place, token in enumerate(tokens) if token in (first, later, EOS)]
    for start, stop in itertools.pairwise(starts):
        if tokens[start] == first:
            rows.append([])
        if rows and len(rows[-1]) < len(columns):
            column, confidence = columns[len(rows[-1])], decoded.probability_of(start, stop + 1)
            rows[-1].append(said(column, tokens[start + 1 : stop], window, vocabulary, confidence))
    yield from (row + [None] * (len(columns) - len(row)) for row in rows if any(row))
