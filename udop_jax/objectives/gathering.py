"""Reads a corpus on all cores, and tallies which of its labels are printed on their pages."""

import collections
import dataclasses
import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

from udop_jax.documents import files
from udop_jax.documents.document import Document
from udop_jax.documents.images import stored
from udop_jax.documents.labels import Labels
from udop_jax.errors import UdopError
from udop_jax.fields import dates
from udop_jax.fields.corpus import Source
from udop_jax.fields.field import Field
from udop_jax.fields.text import folded
from udop_jax.objectives.extraction import locate

_AGREEMENT = 0.95


class Outcome(NamedTuple):
    """`tally` counts, by a field's path, `given`, `found`, `absent` and dates by their order."""

    document: Document | None
    error: str | None = None
    tally: collections.Counter[tuple[str, object]] | None = None


@dataclasses.dataclass(frozen=True)
class Reader:
    fields: tuple[Field, ...]
    language: str
    ocr_cache: Path

    def __call__(self, source: Source) -> Outcome:
        try:
            document = files.read(
                source.path, language=self.language, ocr_cache=self.ocr_cache, ocr_jobs=1
            )
            pages = tuple(dataclasses.replace(p, image=stored(p.image)) for p in document.pages)
        except files.NotOcrError as error:
            return Outcome(None, str(error) if source.entry else None)  # Some other JSON or XML.
        except UdopError as error:
            return Outcome(None, str(error))
        labels = source.entry.labels if source.entry else Labels()
        document = Document(pages, source.name, labels=labels)
        return Outcome(document, tally=self._tally(document))

    def _tally(self, document: Document) -> collections.Counter[tuple[str, object]]:
        located, labels = locate(document, self.fields), document.labels
        tally: collections.Counter[tuple[str, object]] = collections.Counter()
        for field in self.fields:
            if field.group:
                records = labels.records.get(field.group, ())
                tally[field.path, "given"] = sum(field.name in own for own in records)
                tally[field.path, "found"] = sum(field in own for own in located.records)
                continue
            values, places = labels.fields.get(field.name, ()), located.fields[field]
            tally[field.path, "given"], tally[field.path, "found"] = len(values), len(places[:1])
            tally[field.path, "absent"] = int(labels.fields.get(field.name) == ())
            if field.type == "date" and places:
                read = dates.readings(folded(places[0].text), field.locale)
                orders = [own.day_first for own in read if own.date.isoformat() == values[0]]
                tally[field.path, orders[0]] += len(orders) == 1
        return tally


class Gathering:
    """Holds only a few documents at a time. Use it in a `with` block, which ends its processes."""

    def __init__(self, reader: Reader, on_error: Callable[[str], None]) -> None:
        self._reader, self._on_error = reader, on_error
        self._workers = files.cores()
        self._pool = ProcessPoolExecutor(self._workers, multiprocessing.get_context("spawn"))
        self.tally: collections.Counter[tuple[str, object]] = collections.Counter()
        self.skipped = 0

    def documents(self, sources: Iterable[Source]) -> Iterator[Document]:
        waiting: collections.deque[tuple[Source, Future[Outcome]]] = collections.deque()
        for source in sources:
            waiting.append((source, self._pool.submit(self._reader, source)))
            if len(waiting) > 4 * self._workers:
                yield from self._counted(*waiting.popleft())
        while waiting:
            yield from self._counted(*waiting.popleft())

    def _counted(self, source: Source, outcome: Future[Outcome]) -> Iterator[Document]:
        try:
            document, error, tally = outcome.result()
        except BrokenProcessPool as cause:
            raise UdopError(
                f"a reader crashed on {source.path}, or on a file just after it"
            ) from cause
        if error:
            self.skipped += 1
            self._on_error(error)
        if document:
            self.tally.update(tally)
            yield document

    def learnt(self) -> Sequence[Field]:
        """The fields, each date with the order of day and month that its pages keep to."""

        def with_order(field: Field) -> Field:
            counts = {own: self.tally[field.path, own] for own in (True, False)}
            if field.type != "date" or not (total := sum(counts.values())):
                by_locale = field.type == "date" and field.locale
                return dataclasses.replace(
                    field, day_first=dates.day_comes_first(by_locale) if by_locale else None
                )
            usual = (own for own, count in counts.items() if count >= _AGREEMENT * total)
            return dataclasses.replace(field, day_first=next(usual, None))

        return list(map(with_order, self._reader.fields))

    def __enter__(self) -> "Gathering":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
