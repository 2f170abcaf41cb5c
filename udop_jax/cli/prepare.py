"""Store a folder of documents, or a downloaded dataset, in TFDS for training and evaluation."""

import argparse
import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from udop_jax.cli import gin_flags
from udop_jax.cli.read import add_language
from udop_jax.errors import UdopError

if TYPE_CHECKING:
    from udop_jax.documents.datasets import DatasetFormat
    from udop_jax.objectives.gathering import Gathering

_NAMES_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="a folder of PDFs, images and OCR, or a dataset")
    parser.add_argument("--name", required=True, help="the start of its Tasks' names")
    parser.add_argument("--format", help="funsd or cord (default: by the folder's layout)")
    parser.add_argument("--labels", type=Path, help="CSV, XLSX or JSONL, with a column 'file'")
    parser.add_argument(
        "--field",
        action="append",
        default=[],
        metavar="NAME=TYPE[:LOCALE]",
        help="text, date or amount (default: by the column's values)",
    )
    parser.add_argument("--locale", help="of all fields, such as de_DE")
    add_language(parser)
    gin_flags.add_data_dir(parser)


def run(arguments: argparse.Namespace) -> None:
    from udop_jax.documents.datasets import dataset_format

    if (arguments.field or arguments.locale) and not arguments.labels:
        raise UdopError("--field and --locale go with --labels")
    if arguments.labels and arguments.format:
        raise UdopError("--labels is for a folder of your own; a --format has its own labels")
    layout = dataset_format(arguments.source, arguments.format)
    if layout and not arguments.labels:
        _prepare_dataset(arguments, layout)
    else:
        _prepare_folder(arguments)


@contextlib.contextmanager
def _quiet_tfds(arguments: argparse.Namespace) -> Iterator[None]:
    import seqio
    import tensorflow_datasets as tfds

    seqio.set_tfds_data_dir_override(arguments.tfds_data_dir)
    tfds.disable_progress_bar()
    with contextlib.redirect_stdout(io.StringIO()):  # It would announce a download.
        yield


def _announce(name: str, sizes: dict[str, int]) -> None:
    from udop_jax.tasks.sources import dataset_folder

    counts = ", ".join(f"{size} {split}" for split, size in sizes.items())
    print(f"Prepared {counts} documents in {dataset_folder(name)}.")


def _prepare_dataset(arguments: argparse.Namespace, layout: "DatasetFormat") -> None:
    from tqdm import tqdm

    from udop_jax.tasks.prepare import prepare

    splits = {
        split: map(layout.read, tqdm(own, split, disable=None))
        for split, own in layout.files(arguments.source).items()
    }
    with _quiet_tfds(arguments):
        sizes = prepare(arguments.name, splits)
    _announce(arguments.name, sizes)
    print(f"Train on {arguments.name}_tagging or {arguments.name}_pretrain.")


def _prepare_folder(arguments: argparse.Namespace) -> None:
    from tqdm import tqdm

    from udop_jax.fields import corpus
    from udop_jax.fields.labelling import LabelFile, read_labels
    from udop_jax.folders import own_cache
    from udop_jax.objectives.gathering import Gathering, Reader

    folder, given = arguments.source, arguments.labels
    labels = read_labels(given, arguments.field, arguments.locale) if given else LabelFile((), {})
    files = [own for own in corpus.documents_in(folder) if not (given and own.name == given.name)]
    sources, missing = corpus.labelled(folder, files, labels.entries)
    if not sources:
        raise UdopError(f"{folder}: no documents found; expected PDFs, images or OCR files")
    if given and len(missing) == len(labels.entries):
        raise UdopError(f"{given}: none of its files, such as '{missing[0]}', is in {folder}")
    sources = corpus.split(sources)

    from udop_jax.tasks.prepare import prepare

    reader = Reader(labels.fields, arguments.language, own_cache("ocr"))
    with (
        _quiet_tfds(arguments),
        Gathering(reader, lambda error: tqdm.write(f"Skipping {error}", sys.stderr)) as gathering,
    ):
        splits = {
            split: gathering.documents(tqdm(own, split, unit=" files", disable=None))
            for split in ("train", "validation", "test")
            if (own := [source for source in sources if source.split == split])
        }
        sizes = prepare(arguments.name, splits, gathering.learnt)
    _announce(arguments.name, sizes)
    asks = any(entry.labels.queries for entry in labels.entries.values())
    kinds = ["fields"] * bool(labels.fields) + ["questions"] * asks + ["pretrain"]
    print(*_field_table(gathering), sep="\n", end="\n" * bool(labels.fields))
    print(f"Train on {' or '.join(f'{arguments.name}_{kind}' for kind in kinds)}.")
    if unlabelled := sum(
        not own.entry for own in sources if own.path.suffix.lower() in corpus.PAGE_SUFFIXES
    ) * bool(given):
        print(f"{unlabelled} files have no row of labels, and serve for pretraining only.")
    if missing:
        shown = ", ".join(missing[:_NAMES_SHOWN]) + ", ..." * (len(missing) > _NAMES_SHOWN)
        print(f"*** {len(missing)} ROWS OF LABELS HAVE NO FILE: {shown} ***")
    if gathering.skipped:
        print(f"*** {gathering.skipped} FILES WERE SKIPPED; each is named above. ***")


def _field_table(gathering: "Gathering") -> Iterator[str]:
    for field in gathering.learnt():
        given, found = (gathering.tally[field.path, own] for own in ("given", "found"))
        absent = gathering.tally[field.path, "absent"]
        order = {True: ", day first", False: ", month first", None: ""}[field.day_first]
        share = (
            f"{found / given:.0%} of its {given} values are on their pages" if given else "empty"
        )
        yield f"  {field.path} ({field.type}{order}): {share}" + f"; absent from {absent}" * bool(
            absent
        )
        if found < given / 2:
            yield f"  *** FEW WERE FOUND. If its type is wrong, give --field {field.path}=TYPE. ***"
