"""Write a model's predictions for a split of a Task or Mixture."""

import argparse

from udop_jax.cli import gin_flags

add_arguments = gin_flags.add_arguments_for_hosts


def run(arguments: argparse.Namespace) -> None:
    from udop_jax.runner.jobs import InferJob

    with gin_flags.joined(arguments):
        job = gin_flags.job_on_all_hosts(InferJob, arguments)

        from udop_jax.runner.offline import infer

        infer(job)
