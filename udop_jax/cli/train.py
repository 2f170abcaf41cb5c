"""Pretrain or fine-tune a model. The same command again resumes."""

import argparse

from udop_jax.cli import gin_flags

add_arguments = gin_flags.add_arguments


def run(arguments: argparse.Namespace) -> None:
    from udop_jax.runner.configuration import config_text
    from udop_jax.runner.jobs import TrainJob

    job = gin_flags.job(TrainJob, arguments)

    from udop_jax.runner.train import train

    train(job, config_text())
