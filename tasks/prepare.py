"""Writes documents as a TFDS dataset, on this machine's cores or with Apache Beam."""

import contextlib
import dataclasses
import functools
import io
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core import shuffle
from tqdm import tqdm

from udop_jax.datasets.census import Census
from udop_jax.datasets.corpus import SPLITS, Corpus, Ocr
from udop_jax.datasets.gathering import Outcome, Reader, on_all_cores
from udop_jax.documents.document import Document
from udop_jax.errors import UdopError
from udop_jax.fields.field import Field
from udop_jax.folders import location, replace_folder, work_folder
from udop_jax.tasks import records
from udop_jax.tasks.description import FILE, Description
from udop_jax.tasks.sources import DRAWN, dataset_folder

# TFDS would hold a gigabyte of documents before it began to use the disk.
shuffle.MAX_MEM_BUFFER_SIZE = 2**25


def prepare(
    name: str, splits: Mapping[str, Iterable[Document]], fields: Sequence[Field] = ()
) -> dict[str, int]:
    """Stores documents that are at hand in the TFDS data folder, and returns the splits' sizes.

    An earlier dataset of ours by this name is replaced, but only once the new one is whole.
    """
    corpus, reader = Corpus([], tuple(fields)), Reader(Ocr(), tuple(fields), False)
    outcomes = {
        split: map(functools.partial(reader.stored, split=split), documents)
        for split, documents in splits.items()
    }
    return _store(name, corpus, functools.partial(_build_here, name, outcomes)).named("documents")


def prepare_corpus(
    name: str, corpus: Corpus, ocr: Ocr, beam_options: Sequence[str] | None = None
) -> Census:
    """Like `prepare`, for documents that have yet to be read. Skipped files go to stderr."""
    reader = Reader(ocr, corpus.fields, corpus.skips_bad_files)
    by_split = {split: [own for own in corpus.documents if own.split == split] for split in SPLITS}
    by_split = {split: own for split, own in by_split.items() if own}
    if beam_options is not None:
        from udop_jax.tasks.beam import Pipeline

        pipeline = Pipeline(reader, by_split, beam_options)

        def build_with_beam(work: Path) -> Census:
            with pipeline.plain_errors():
                _build(name, pipeline.splits(work), work, pipeline.options)
            return _reported(pipeline.census(work))

        return _store(name, corpus, build_with_beam)
    with on_all_cores(reader) as read:
        outcomes = {split: read(_with_progress(own, split)) for split, own in by_split.items()}
        return _store(name, corpus, functools.partial(_build_here, name, outcomes))


def _with_progress(documents: Sequence[Any], split: str) -> Iterator[Any]:
    """The bar appears only once its split is under way."""
    yield from documents[:1]
    yield from tqdm(documents[1:], split, len(documents), unit=" files", initial=1, disable=None)


def _reported(census: Census) -> Census:
    for error in census.named("skipped"):
        tqdm.write(f"Skipping {error}", sys.stderr)
    return census


def _store(name: str, corpus: Corpus, build: Callable[[Path], Census]) -> Census:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name in DRAWN:
        raise UdopError(
            f"'{name}' cannot name a dataset: use a-z, then a-z, 0-9 or _, "
            f"and not {' or '.join(DRAWN)}"
        )
    folder = dataset_folder(name)
    if folder.exists() and not (folder / FILE).exists():
        raise UdopError(f"{folder}: holds a dataset that udop did not prepare; choose another name")
    with work_folder(folder.parent) as work:
        census = build(work)
        built = location(work / name / records.VERSION)
        description = Description.of(census, corpus.fields)
        dataclasses.replace(description, title=corpus.title).write(built)
        replace_folder(folder, built, work)
    return census


def _build_here(name: str, outcomes: Mapping[str, Iterable[Outcome]], work: Path) -> Census:
    census = Census()

    def keyed(own: Iterable[Outcome]) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, outcome in enumerate(own):
            census.update(_reported(outcome.census))
            if outcome.document:
                yield number, records.to_record(outcome.document)

    # TFDS cannot write a split without documents, as one is whose files were all skipped.
    filled = {}
    for split, own in outcomes.items():
        remaining = keyed(own)
        if first := next(remaining, None):
            filled[split] = itertools.chain([first], remaining)
    if not filled:
        raise UdopError("no document could be read")
    try:
        _build(name, filled, work)
    except RuntimeError as error:
        raise error.__cause__ if isinstance(error.__cause__, UdopError) else error from None
    return census


def _build(name: str, splits: Mapping[str, Any], work: Path, beam_options: Any = None) -> None:
    builder = tfds.dataset_builders.AdhocBuilder(
        name=name,
        version=records.VERSION,
        features=records.FEATURES,
        split_datasets=splits,
        data_dir=work,
        description="Documents with words and boxes, prepared by udop-jax.",
    )
    # TFDS would stop to ask a cloud bucket whether it has a dataset of this name.
    config = tfds.download.DownloadConfig(try_download_gcs=False, beam_options=beam_options)
    tfds.disable_progress_bar()
    with contextlib.redirect_stdout(io.StringIO()):  # It would announce a download.
        builder.download_and_prepare(download_config=config)
