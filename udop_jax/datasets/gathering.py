"""Reads a corpus on all cores, holding only a few documents at a time."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from pathlib import PurePosixPath
from typing import NamedTuple

from udop_jax.datasets.census import Census
from udop_jax.datasets.corpus import Ocr, Unread
from udop_jax.documents import files
from udop_jax.documents.document import Document
from udop_jax.documents.images import stored
from udop_jax.errors import UdopError
from udop_jax.fields.field import Field
from udop_jax.process import worker_pool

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
            is_named = PurePosixPath(unread.name).name in str(error)  # Its OCR may be at fault.
            cause = str(error) if is_named else f"{unread.name}: {error}"
            return Outcome(None, Census([("skipped", cause)]))

    def stored(self, document: Document, split: str) -> Outcome:
        pages = tuple(dataclasses.replace(p, image=stored(p.image)) for p in document.pages)
        document = dataclasses.replace(document, pages=pages)
        return Outcome(document, Census.of(document, split, self.fields))


@contextlib.contextmanager
def on_all_cores(reader: Reader) -> Iterator[Callable[[Iterable[Unread]], Iterator[Outcome]]]:
    """Gives a function like `map`. Leaving the block ends its processes."""
    cores = files.cores()
    pool = worker_pool(cores)

    def outcomes(documents: Iterable[Unread]) -> Iterator[Outcome]:
        waiting: collections.deque[tuple[str, Future[Outcome]]] = collections.deque()
        name = ""
        try:
            for unread in itertools.chain(documents, [None]):
                if unread:
                    waiting.append((unread.name, pool.submit(reader, unread)))
                while len(waiting) > (_WAITING_PER_CORE * cores if unread else 0):
                    name, outcome = waiting.popleft()
                    yield outcome.result()
        except BrokenProcessPool as cause:
            raise UdopError(f"a reader crashed on {name}, or on a file just after it") from cause

    try:
        yield outcomes
    finally:
        pool.shutdown(cancel_futures=True)
