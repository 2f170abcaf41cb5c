"""Reads a corpus on all cores, holding only a few documents at a time."""

import collections
import contextlib
import dataclasses
import multiprocessing
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

from udop_jax.datasets.census import Census
from udop_jax.datasets.corpus import Ocr, Unread
from udop_jax.documents import files
from udop_jax.documents.document import Document
from udop_jax.documents.images import stored
from udop_jax.errors import UdopError
from udop_jax.fields.field import Field

_WAITING_PER_CORE = 4


class Outcome(NamedTuple):
    """A skipped file has no document, and its error is in the census."""

    document: Document | None
    census: Census


@dataclasses.dataclass(frozen=True)
class Reader:
    """All the work on one document, wherever that runs."""

    ocr: Ocr
    fields: tuple[Field, ...]
    skips_bad_files: bool

    def __call__(self, unread: Unread) -> Outcome:
        try:
            document = unread.read(self.ocr)
            return self.stored(document, unread.split) if document else Outcome(None, Census())
        except UdopError as error:
            if not self.skips_bad_files:
                raise
            return Outcome(None, Census([("skipped", str(error))]))

    def stored(self, document: Document, split: str) -> Outcome:
        pages = tuple(dataclasses.replace(p, image=stored(p.image)) for p in document.pages)
        document = dataclasses.replace(document, pages=pages)
        return Outcome(document, Census.of(document, split, self.fields))


@contextlib.contextmanager
def on_all_cores(reader: Reader) -> Iterator[Callable[[Iterable[Unread]], Iterator[Outcome]]]:
    """Gives a function like `map`. Leaving the block ends its processes."""
    cores, context = files.cores(), multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(cores, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))

    def result(unread: Unread, outcome: Future[Outcome]) -> Outcome:
        try:
            return outcome.result()
        except BrokenProcessPool as cause:
            raise UdopError(f"a reader crashed on {unread.name}, or just after it") from cause

    def outcomes(documents: Iterable[Unread]) -> Iterator[Outcome]:
        waiting: collections.deque[tuple[Unread, Future[Outcome]]] = collections.deque()
        for unread in documents:
            waiting.append((unread, pool.submit(reader, unread)))
            if len(waiting) > _WAITING_PER_CORE * cores:
                yield result(*waiting.popleft())
        while waiting:
            yield result(*waiting.popleft())

    try:
        yield outcomes
    finally:
        pool.shutdown(cancel_futures=True)
