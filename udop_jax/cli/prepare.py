"""Store a folder of documents, or a downloaded dataset, in TFDS for training and evaluation."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from udop_jax.cli import gin_flags
from udop_jax.cli.read import add_language
from udop_jax.errors import UdopError
from udop_jax.folders import check_local, own_cache

if TYPE_CHECKING:
    from udop_jax.datasets.corpus import Corpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="a folder of PDFs, images and OCR, or a dataset")
    parser.add_argument("--name", required=True, help="the start of its Tasks' names")
    parser.add_argument("--format", help="a benchmark's, such as funsd, rvl_cdip or due_docvqa")
    parser.add_argument(
        "--labels", type=Path, help="CSV, XLSX or JSONL with a column 'file', or COCO's JSON"
    )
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
    parser.add_argument(
        "--beam_pipeline_options",
        metavar="NAME=VALUE,...",
        help="run on Apache Beam, such as with runner=DirectRunner,direct_num_workers=4",
    )


def run(arguments: argparse.Namespace) -> None:
    corpus = _corpus(arguments)

    import seqio

    from udop_jax.datasets.corpus import Ocr
    from udop_jax.datasets.summary import summary
    from udop_jax.tasks.prepare import prepare_corpus
    from udop_jax.tasks.sources import dataset_folder, source_named

    seqio.set_tfds_data_dir_override(arguments.tfds_data_dir)
    name, given = arguments.name, arguments.beam_pipeline_options
    options = None if given is None else list(filter(None, given.split(",")))
    census = prepare_corpus(name, corpus, Ocr(arguments.language, own_cache("ocr")), options)
    kinds = *source_named(name).description.families, "pretrain", "layoutlmv3_pretrain"
    tasks = [f"{name}_{own}" for own in kinds]
    print(*summary(corpus, census, dataset_folder(name), tasks), sep="\n")


def _corpus(arguments: argparse.Namespace) -> "Corpus":
    from udop_jax.datasets import formats
    from udop_jax.datasets.folder import own_corpus

    source, labels = arguments.source, arguments.labels
    if (arguments.field or arguments.locale) and not labels:
        raise UdopError("--field and --locale go with --labels")
    if labels and arguments.format:
        raise UdopError("--labels is for a folder of your own; a --format has its own labels")
    check_local(source)
    if arguments.beam_pipeline_options is not None:
        source = source.resolve()  # A worker has another working folder.
    if arguments.format:
        return formats.downloaded(source, arguments.format)
    if not source.is_dir():
        raise UdopError(f"{source}: no such folder")
    known = None if labels else formats.recognised(source, arguments.name)
    return known or own_corpus(source, labels, arguments.field, arguments.locale)
