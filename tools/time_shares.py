"""Where a benchmark row's time goes on a CPU: `python tools/time_shares.py NAME --funsd DIR`.

Put `taskset -c 0` before it. On several cores, an operation's span includes its wait for others.
"""

import argparse
import collections
import dataclasses
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmark import apart
from workloads import WORKLOADS, Epoch, Folders, Process, Workload

from udop_jax.cli.main import run
from udop_jax.process import set_up_process

_TRAINING_STEPS = 2
_CONTAINERS = ("while", "call", "conditional")


def _traced(work: Workload, folders: Folders) -> Path:
    """One warm lap, or all of a short `udop train`."""
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    if isinstance(work, Epoch):
        short = dataclasses.replace(work, laps=1, steps_in_a_lap=_TRAINING_STEPS)
        laps = short.ours(folders, lambda *words: run(list(map(str, words))))
    else:
        next(laps := work.ours(folders))
    with jax.profiler.trace(folders.work, profiler_options=options):
        next(laps)
    return next(folders.work.rglob("*.xplane.pb"))


def _kind(instructions: list[Any]) -> str:
    """Of an operation that consists of these."""
    for own in instructions:
        if own.opcode == "dot":
            is_batched = own.dot_dimension_numbers.lhs_batch_dimensions
            return "Attention's products" if is_batched else "Products with weights"
    origin = next(filter(None, (own.metadata.op_name for own in instructions)), "")
    return "Its biases and softmax" if "attend" in origin else "All else"


def _kinds(trace: Path) -> Iterator[tuple[tuple[int, str], str]]:
    """By a program's number and an operation's name."""
    from tensorflow.compiler.xla.service.hlo_pb2 import HloProto
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    (plane,) = (p for p in XSpace.FromString(trace.read_bytes()).planes if "metadata" in p.name)
    for program in plane.event_metadata.values():
        number = int(re.findall(r"\d+", program.name)[-1])
        module = HloProto.FromString(program.stats[0].bytes_value).hlo_module
        bodies = {own.id: own.instructions for own in module.computations}
        for own in (own for body in bodies.values() for own in body):
            if own.opcode not in _CONTAINERS:
                fused = bodies[own.called_computation_ids[0]] if own.opcode == "fusion" else []
                yield (number, own.name), _kind([own, *fused])


def _runs(trace: Path) -> list[collections.Counter[str]]:
    """Nanoseconds by kind, for each run of a program."""
    import jax

    kinds = dict(_kinds(trace))
    runs: dict[int, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    planes = jax.profiler.ProfileData.from_file(str(trace)).planes
    events = (event for plane in planes for line in plane.lines for event in line.events)
    for event in sorted(events, key=lambda own: own.start_ns):
        stats = dict(event.stats)
        if kind := kinds.get((stats.get("program_id"), event.name)):
            runs[stats["run_id"]][kind] += event.duration_ns
    return list(runs.values())


def main() -> None:
    names = [name for name, work in WORKLOADS.items() if not isinstance(work, Process)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=names)
    parser.add_argument("--funsd", type=Path, required=True, help="its download, unpacked")
    parser.add_argument("--pages", type=int, help="fewer, for a row that predicts")
    arguments = parser.parse_args()
    set_up_process()
    warnings.filterwarnings("ignore", "builtin type event_stats")
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # Its programs may have older names.
    work = WORKLOADS[arguments.name]
    if arguments.pages and hasattr(work, "pages"):
        work = dataclasses.replace(work, pages=arguments.pages)
    with tempfile.TemporaryDirectory() as folder:
        folders = Folders(arguments.funsd, Path(folder))
        apart(work.set_up, folders)
        runs = _runs(_traced(work, folders))
    if isinstance(work, Epoch):
        runs = [own for own in runs if "Attention's products" in own][-_TRAINING_STEPS:]
    times = sum(runs, collections.Counter[str]())
    for kind, time in times.most_common():
        print(f"{kind:<24}{time / 1e9:7.2f} s{time / times.total():6.0%}")


if __name__ == "__main__":
    main()
