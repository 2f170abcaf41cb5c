"""Say what a training job needs on a pod: memory, time and cost. Nothing is trained or written."""

import argparse
import json
import math

from udop_jax.cli import gin_flags
from udop_jax.errors import UdopError
from udop_jax.runner.chips import Pod


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pod", help="such as 16xA100-40GB or v5e-256 (default: this host's)")
    parser.add_argument("--price", type=float, help="of one device for an hour")
    parser.add_argument(
        "--utilisation",
        "--utilization",
        type=float,
        default=0.35,
        metavar="SHARE",
        help="of the devices' peak, as a run logs it in mfu (default: 0.35)",
    )
    parser.add_argument(
        "--epoch_size", type=float, metavar="N", help="windows in an epoch (default: the data's)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON line instead")
    gin_flags.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if not 0 < arguments.utilisation <= 1:
        raise UdopError(f"--utilisation is a share, such as 0.35, not {arguments.utilisation:g}")
    for name, least in (("price", 0), ("epoch_size", 1)):
        if (value := getattr(arguments, name)) is not None and not least <= value < math.inf:
            raise UdopError(f"--{name} must be at least {least}, not {value:g}")
    pod = None if arguments.pod is None else Pod.named(arguments.pod)

    from udop_jax.runner.jobs import TrainJob

    arguments.gin_bindings.append("MODEL_DIR='unused'")
    job = gin_flags.job(TrainJob, arguments)

    from udop_jax.runner.planning import plan, simulate

    if pod:
        simulate(pod)
    planned, terms = plan(job, pod, arguments.epoch_size), (arguments.utilisation, arguments.price)
    print(json.dumps(planned.to_json(*terms)) if arguments.json else planned.text(*terms))
