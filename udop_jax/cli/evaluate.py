"""Score a model on a Task or Mixture. Prints one JSON line for each Task."""

import argparse
import json

from udop_jax.cli import gin_flags

add_arguments = gin_flags.add_arguments


def run(arguments: argparse.Namespace) -> None:
    from udop_jax.runner.jobs import EvalJob

    job = gin_flags.job(EvalJob, arguments)

    from udop_jax.runner.offline import evaluate

    for row in evaluate(job):
        print(json.dumps(row))
