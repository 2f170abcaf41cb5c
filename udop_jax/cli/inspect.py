"""Write an HTML page of a Task's or Mixture's examples, as training would get them."""

import argparse
import sys
from pathlib import Path

from udop_jax.cli import gin_flags
from udop_jax.errors import UdopError

MAX_EXAMPLES = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", nargs="?", help="(default: the gin files' MIXTURE_OR_TASK_NAME)")
    parser.add_argument("--html", type=Path, required=True, metavar="OUT")
    parser.add_argument("--examples", type=int, default=12, metavar="N", help="(default: 12)")
    gin_flags.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if not 1 <= arguments.examples <= MAX_EXAMPLES:
        raise UdopError(f"--examples must be from 1 to {MAX_EXAMPLES}, not {arguments.examples}")
    if arguments.task:
        arguments.gin_bindings.append(f"MIXTURE_OR_TASK_NAME={arguments.task!r}")

    from udop_jax.runner.jobs import InspectJob

    job = gin_flags.job(InspectJob, arguments)

    from udop_jax.reports.html import write_html
    from udop_jax.runner.inspection import inspect

    write_html("inspection", arguments.html, inspection=inspect(job, arguments.examples))
    print(f"Wrote {arguments.html}.", file=sys.stderr)
