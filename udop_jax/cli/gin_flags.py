"""T5X's flags, which the commands that run a gin job share."""

import argparse
import contextlib
import logging
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from udop_jax.errors import UdopError, first_line

if TYPE_CHECKING:
    from udop_jax.runner.jobs import Job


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


def add_arguments_for_hosts(parser: argparse.ArgumentParser) -> None:
    add_arguments(parser)
    hosts = parser.add_argument_group("several hosts", "Run the same command on each.")
    kind = hosts.add_mutually_exclusive_group()
    kind.add_argument(
        "--multiprocess_gpu",
        action="store_true",
        help="find the others by the three flags below, or else from Slurm's environment",
    )
    kind.add_argument(
        "--multiprocess_tpu", action="store_true", help="ask Cloud TPU's metadata server for them"
    )
    hosts.add_argument("--coordinator_address", metavar="HOST:PORT", help="that of process 0")
    hosts.add_argument("--process_count", type=int, metavar="N")
    hosts.add_argument("--process_index", type=int, metavar="I", help="from 0")


@contextlib.contextmanager
def joined(arguments: argparse.Namespace) -> Iterator[None]:
    """With the job's other processes, if the flags say that there are any."""
    from udop_jax.runner import hosts

    given = arguments.coordinator_address, arguments.process_count, arguments.process_index
    if None not in given:
        hosts.join(*given)
    elif given != (None,) * 3:
        raise UdopError("--coordinator_address, --process_count and --process_index go together")
    elif arguments.multiprocess_gpu:
        hosts.join_slurm()
    elif arguments.multiprocess_tpu:
        hosts.join_tpu()
    if not hosts.is_primary():
        logging.getLogger("udop_jax").setLevel(logging.WARNING)
    try:
        yield
    except hosts.Stopped:
        hosts.wait_for_all()  # The primary may take minutes to remove old checkpoints.
        raise
    except (ValueError, RuntimeError) as error:
        if isinstance(error, UdopError) or not re.search(
            r"gloo|nccl|coordination service", str(error), re.IGNORECASE
        ):
            raise
        raise UdopError(f"lost contact with another process: {first_line(error)}") from error
    hosts.wait_for_all()


def _split(lists: list[str]) -> list[str]:
    return [item for text in lists for item in text.split(",")]


def job_on_all_hosts[AnyJob: Job](kind: type[AnyJob], arguments: argparse.Namespace) -> AnyJob:
    from udop_jax.runner import hosts

    with hosts.failing_together():
        return job(kind, arguments)


def job[AnyJob: Job](kind: type[AnyJob], arguments: argparse.Namespace) -> AnyJob:
    """Also registers the Tasks: those of every prepared dataset, then the user's own."""
    from udop_jax.runner.configuration import import_tasks, parse_job

    parsed = parse_job(
        kind, arguments.gin_file, arguments.gin_bindings, _split(arguments.gin_search_paths)
    )

    import seqio

    from udop_jax import tasks

    seqio.set_tfds_data_dir_override(arguments.tfds_data_dir)
    seqio.add_global_cache_dirs(_split(arguments.seqio_additional_cache_dirs))
    tasks.add_prepared_tasks()
    import_tasks(parsed)
    return parsed
