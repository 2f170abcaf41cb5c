"""Times udop-jax beside transformers: `python tools/benchmark.py --funsd DIR [--only NAME]`.

Each side and configuration has a process of its own, so peak memory is its own. They take turns,
lap by lap, so that a change in a shared machine's speed falls on both. The ratio is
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
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from peer import Peer
from workloads import WORKLOADS, Folders, Lap, Process, Workload

from udop_jax.errors import first_line
from udop_jax.process import set_up_process

HOPELESS = 1.3
"""A peer is stopped if each of its first laps gives so many times the ratio of the best one."""

_own: list[Iterator[Lap]] = []  # In a side's process.


class Timing(NamedTuple):
    side: str
    warm_up: Lap
    laps: list[Lap]

    @property
    def gigabytes(self) -> float:
        return self.laps[-1].gigabytes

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


class Match(NamedTuple):
    ours: Timing
    theirs: Timing

    @property
    def ratio(self) -> float:
        return self.theirs.median / self.ours.median


def _start(work: Workload, folders: Folders, side: Peer | None) -> None:
    if side is None:
        set_up_process()
    _own.append(work.theirs(folders, side) if side else work.ours(folders))


def _next_lap() -> Lap:
    return next(_own[0])._replace(gigabytes=peak_gigabytes())


def laps_of(work: Workload, folders: Folders, side: Peer | None) -> Iterator[Lap]:
    """`side` is None for ours. Its process rests between laps."""
    with _process() as pool:
        try:
            pool.submit(_start, work, folders, side).result()
            for _ in range(1 + work.laps):
                yield pool.submit(_next_lap).result()
        except RuntimeError as error:  # A compiler failed, or memory ran out.
            if side is None:
                raise SystemExit(f"udop-jax failed: {error}") from error
            raise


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


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with _process() as pool:
        return pool.submit(function, *arguments).result()


def matches(work: Workload, folders: Folders, peers: list[Peer], peak: float) -> Iterator[Match]:
    apart(work.set_up, folders)
    beforehand, best = [] if work.takes_turns else list(laps_of(work, folders, None)), math.inf
    for side in peers:
        turns = zip(
            beforehand or laps_of(work, folders, None), laps_of(work, folders, side), strict=True
        )
        fewest = 2 if side.compiled == "no" else 3  # A new shape may be compiling.
        try:
            pairs = list(itertools.islice(turns, 1 + fewest))
            if any(theirs.seconds < HOPELESS * best * ours.seconds for ours, theirs in pairs[1:]):
                pairs += turns
        except RuntimeError as error:
            print(f"  {side!s:<22}failed: {first_line(error)}", flush=True)
            continue
        finally:
            del turns  # Ends both processes.
        named = zip(("udop-jax", str(side)), zip(*pairs, strict=True), strict=True)
        match = Match(*(Timing(name, first, laps) for name, (first, *laps) in named))
        print(*(own.described(peak) for own in match), sep="\n", flush=True)
        best = min(best, match.ratio)
        yield match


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
            peers = arguments.peer or usual_peers(work, dtype)
            played = list(matches(work, folders, peers, peak))
        if not played:
            continue
        closest = min(played, key=lambda own: own.ratio)
        memory_ratio = min(own.theirs.gigabytes for own in played) / closest.ours.gigabytes
        ratio, rival = closest.ratio, closest.theirs.side
        print(f"  {ratio:.2f}x as fast as {rival}, in 1/{memory_ratio:.2f} of any peer's memory")
        results.append({"name": name, "ratio": ratio, "memory_ratio": memory_ratio})
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
