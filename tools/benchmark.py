"""Times udop-jax beside transformers: `python tools/benchmark.py --funsd DIR [--only NAME]`.

Each side and configuration has a process of its own, so peak memory is its own. The ratio is
against the fastest of transformers' configurations. `workloads.py` says what is timed.
"""

import argparse
import dataclasses
import importlib.metadata
import itertools
import json
import math
import multiprocessing
import resource
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from peer import Peer
from workloads import WORKLOADS, Folders, Lap, Process, Workload

from udop_jax.errors import first_line
from udop_jax.process import set_up_process

HOPELESS = 1.3
"""A peer is stopped if each of its first laps takes so many times as long as the best one's."""


class Timing(NamedTuple):
    side: str
    warm_up: Lap
    laps: list[Lap]
    gigabytes: float

    @property
    def median(self) -> float:
        return statistics.median(lap.seconds for lap in self.laps)

    def described(self, peak: float) -> str:
        times, loss = [lap.seconds for lap in self.laps], self.warm_up.loss
        share = sum(lap.flops for lap in self.laps) / sum(times) / peak
        return (
            f"  {self.side:<22}{self.median:8.3f} s ({min(times):.3f} to {max(times):.3f}, "
            f"{len(times)} laps){self.gigabytes:6.1f} GB"
            + ("" if loss is None else f", first loss {loss:.3f}")
            + (f", {share:.0%} of the peak" if share else "")
        )


def _is_hopeless(laps: list[Lap], best: list[Lap]) -> bool:
    pairs = zip(laps, best, strict=False)
    return all(own.seconds > HOPELESS * other.seconds for own, other in pairs)


def measure(work: Workload, folders: Folders, side: Peer | None, best: Timing | None) -> Timing:
    """`side` is None for ours."""
    if side is None:
        set_up_process()
    laps = work.theirs(folders, side) if side else work.ours(folders)
    warm_up, timed = next(laps), []
    fewest = 2 if side is None or side.compiled == "no" else 3  # A new shape may be compiling.
    for lap in itertools.islice(laps, work.laps):
        timed.append(lap)
        if best and len(timed) >= fewest and _is_hopeless(timed, best.laps):
            break
    return Timing(str(side or "udop-jax"), warm_up, timed, peak_gigabytes())


def peak_gigabytes() -> float:
    """Of this process, or of the largest that it has started."""
    processes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak = max(resource.getrusage(own).ru_maxrss for own in processes)
    return peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def matrix_peak() -> tuple[str, float]:
    """The type that products take here, and the better of both libraries' FLOP/s in it."""
    import jax
    import torch

    from udop_jax.layers.linear import contract
    from udop_jax.layers.mode import native_dtype

    side, dtype = 2048, native_dtype()
    ours = jax.random.normal(jax.random.key(0), (side, side), dtype)
    theirs = torch.randn(side, side, dtype=getattr(torch, dtype))
    square = jax.jit(lambda x: contract("ij,jk->ik", x, x))
    products = (lambda: square(ours).block_until_ready(), lambda: theirs @ theirs)
    return dtype, 2 * side**3 / min(
        min(timeit.repeat(own, number=1, repeat=20)) for own in products
    )


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compared(work: Workload, folders: Folders, peers: list[Peer], peak: float) -> list[Timing]:
    """Ours, and then the fastest peer's, with the memory of the leanest."""
    apart(work.set_up, folders)
    ours, best = apart(measure, work, folders, None, None), None
    print(ours.described(peak), flush=True)
    leanest = math.inf
    for side in peers:
        try:
            timing = apart(measure, work, folders, side, best)
        except RuntimeError as error:  # Its compiler failed, or it ran out of memory.
            print(f"  {side!s:<22}failed: {first_line(error)}", flush=True)
            continue
        print(timing.described(peak), flush=True)
        leanest = min(leanest, timing.gigabytes)
        if len(timing.laps) == work.laps and timing.median < (best.median if best else math.inf):
            best = timing
    assert best
    return [ours, best._replace(gigabytes=leanest)]


def usual_peers(work: Workload, dtype: str) -> list[Peer]:
    """The quickest to try come first. Emulated bfloat16 would take hours to lose."""
    compiled = ("no",) if isinstance(work, Process) else ("no", "blocks", "whole")
    peers = [Peer(dtype, kind, how) for how in compiled for kind in ("sdpa", "eager")]
    return peers + [Peer("float32", "sdpa")] * (dtype != "float32")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--funsd", type=Path, required=True, help="its download, unpacked")
    parser.add_argument("--only", action="append", choices=WORKLOADS, metavar="NAME")
    parser.add_argument(
        "--peer",
        action="append",
        type=lambda name: Peer(*name.split("/")),
        help="such as float32/eager or bfloat16/sdpa/whole (default: all that may be fastest)",
    )
    parser.add_argument("--laps", type=int, help="timed on each side (default: 3 to 15, by row)")
    parser.add_argument("--json", type=Path, help="write each workload's ratios here")
    arguments = parser.parse_args()
    dtype, peak = apart(matrix_peak)
    versions = (
        f"{own} {importlib.metadata.version(own)}" for own in ("jax", "torch", "transformers")
    )
    print(f"{', '.join(versions)}; a matrix peak of {peak / 1e9:.0f} GFLOP/s in {dtype}")

    results = []
    for name in arguments.only or WORKLOADS:
        print(name, flush=True)
        work = dataclasses.replace(WORKLOADS[name], laps=arguments.laps or WORKLOADS[name].laps)
        with tempfile.TemporaryDirectory() as folder:
            folders = Folders(arguments.funsd, Path(folder))
            ours, best = compared(work, folders, arguments.peer or usual_peers(work, dtype), peak)
        ratio, memory_ratio = best.median / ours.median, best.gigabytes / ours.gigabytes
        print(
            f"  {ratio:.2f}x as fast as {best.side}, in 1/{memory_ratio:.2f} of any peer's memory"
        )
        results.append({"name": name, "ratio": ratio, "memory_ratio": memory_ratio})
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
