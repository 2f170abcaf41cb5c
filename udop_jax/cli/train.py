"""Pretrain or fine-tune a model. The same command again resumes."""

import argparse
import os

from udop_jax.cli import gin_flags

add_arguments = gin_flags.add_arguments_for_hosts


def run(arguments: argparse.Namespace) -> None:
    from udop_jax.runner.chips import GPU_MEMORY_SHARE

    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses to have both names set.
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", str(GPU_MEMORY_SHARE))

    from udop_jax.runner.configuration import config_text
    from udop_jax.runner.jobs import TrainJob

    with gin_flags.joined(arguments):
        job = gin_flags.job(TrainJob, arguments)

        from udop_jax.runner.train import train

        train(job, config_text())
