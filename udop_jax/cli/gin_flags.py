"""T5X's flags, which the commands that run a gin job share."""

import argparse
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from udop_jax.runner.jobs import Job

AnyJob = TypeVar("AnyJob", bound="Job")


def add_data_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tfds_data_dir",
        metavar="DIR",
        help="where prepared datasets are (default: $TFDS_DATA_DIR or ~/tensorflow_datasets)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    repeated = {
        "--gin_file": ("FILE", "a gin file, such as experiments/tiny.gin; later ones win"),
        "--gin_bindings": ("NAME=VALUE", "a binding; usually written --gin.NAME=VALUE"),
        "--gin_search_paths": ("DIRS", "more folders with gin files, separated by commas"),
        "--seqio_additional_cache_dirs": ("DIRS", "folders with Tasks that SeqIO has cached"),
    }
    for flag, (metavar, text) in repeated.items():
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=text)
    add_data_dir(parser)


def _split(lists: list[str]) -> list[str]:
    return [item for text in lists for item in text.split(",")]


def job(kind: type[AnyJob], arguments: argparse.Namespace) -> AnyJob:
    """Also registers the Tasks: those of every prepared dataset, then the user's own."""
    from udop_jax.runner.configuration import import_tasks, parse_job

    parsed = parse_job(
        kind, arguments.gin_file, arguments.gin_bindings, _split(arguments.gin_search_paths)
    )

    import seqio

    from udop_jax import tasks
    from udop_jax.tasks.sources import prepared_names

    seqio.set_tfds_data_dir_override(arguments.tfds_data_dir)
    seqio.add_global_cache_dirs(_split(arguments.seqio_additional_cache_dirs))
    for name in prepared_names():
        tasks.add_dataset_tasks(name)
    import_tasks(parsed)
    return parsed
