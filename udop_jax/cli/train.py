"""Pretrain or fine-tune a model. The same command again resumes."""

import argparse

from udop_jax.cli import gin_flags
from udop_jax.runner.chips import claim_gpu_memory

add_arguments = gin_flags.add_arguments_for_hosts


def run(arguments: argparse.Namespace) -> None:
    claim_gpu_memory()

    from udop_jax.runner.configuration import config_text
    from udop_jax.runner.jobs import TrainJob

    with gin_flags.joined(arguments):
        job = gin_flags.job_on_all_hosts(TrainJob, arguments)

        from udop_jax.runner.train import train

        train(job, config_text())
