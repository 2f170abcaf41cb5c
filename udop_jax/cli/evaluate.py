"""Score a model on a Task or Mixture, or compare several. Prints one JSON line for each."""

import argparse
import json
from pathlib import Path

from udop_jax.cli import gin_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--html",
        type=Path,
        metavar="OUT",
        help="write a report of the fields, or of several models",
    )
    gin_flags.add_arguments_for_hosts(parser)


def run(arguments: argparse.Namespace) -> None:
    from udop_jax.runner.hosts import is_primary
    from udop_jax.runner.jobs import EvalJob

    with gin_flags.joined(arguments):
        job = gin_flags.job_on_all_hosts(EvalJob, arguments)

        from udop_jax.runner.comparing import compare
        from udop_jax.runner.offline import evaluate

        rows = (compare if len(job.checkpoints) > 1 else evaluate)(job, arguments.html)
        for row in rows if is_primary() else ():
            print(json.dumps(row))
