"""Store a downloaded dataset in TFDS, for training and evaluation."""

import argparse
import contextlib
import io
from pathlib import Path

from udop_jax.cli import gin_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="the folder that holds the dataset's splits")
    parser.add_argument("--name", required=True, help="the start of its Tasks' names")
    parser.add_argument("--format", help="funsd or cord (default: by the folder's layout)")
    gin_flags.add_data_dir(parser)


def run(arguments: argparse.Namespace) -> None:
    from udop_jax.documents.datasets import dataset_format

    layout = dataset_format(arguments.source, arguments.format)

    import seqio
    import tensorflow_datasets as tfds
    from tqdm import tqdm

    from udop_jax.tasks.prepare import prepare
    from udop_jax.tasks.sources import dataset_folder

    seqio.set_tfds_data_dir_override(arguments.tfds_data_dir)
    tfds.disable_progress_bar()
    files = layout.files(arguments.source)
    splits = {
        split: map(layout.read, tqdm(own, split, disable=None)) for split, own in files.items()
    }
    with contextlib.redirect_stdout(io.StringIO()):  # TFDS would announce a download.
        sizes = prepare(arguments.name, splits)
    counts = ", ".join(f"{size} {split}" for split, size in sizes.items())
    print(f"Prepared {counts} documents in {dataset_folder(arguments.name)}.")
    print(f"Train on {arguments.name}_tagging or {arguments.name}_pretrain.")
