"""Times a training step beside transformers: `python tools/benchmark.py [--only NAME]`.

Both sides take the same weights and pages. Each configuration has a process of its own, so peak
memory is its own. The ratio is against the fastest of transformers' uncompiled configurations.
"""

import argparse
import importlib.metadata
import json
import multiprocessing
import resource
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import sides

from udop_jax.text.vocabulary import Vocabulary


class Case(NamedTuple):
    image_size: int
    batch_size: int


class Timing(NamedTuple):
    side: str
    seconds: list[float]
    gigabytes: float
    first_loss: float

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


CASES = {"train-224": Case(224, 4), "train-512": Case(512, 2), "train-1024": Case(1024, 1)}
PEERS = [f"{dtype}/{kind}" for dtype in ("float32", "bfloat16") for kind in ("sdpa", "eager")]
VOCABULARY_SIZE = 33_201


def export_weights(case: Case, folder: Path) -> None:
    from udop_jax.checkpoints.model import Manifest, Model
    from udop_jax.checkpoints.sources import export
    from udop_jax.models.udop.config import UdopConfig
    from udop_jax.models.weights import initial_weights

    small = UdopConfig(512, 8, 64, 2048, 6, 6, VOCABULARY_SIZE, vision_decoder=None)
    unused = Vocabulary.train(["a"], 200)  # The examples are ids already.
    manifest = Manifest(small, case.image_size, sides.LENGTHS)
    export(Model(manifest, unused, initial_weights(small, 0)), folder)


def our_step(case: Case, folder: Path) -> sides.Step:
    import safetensors.numpy

    from udop_jax.checkpoints.model import Manifest
    from udop_jax.checkpoints.torch_names import from_torch
    from udop_jax.checkpoints.udop_names import pairs
    from udop_jax.layers.mode import Mode

    manifest = Manifest.from_json(json.loads((folder / "config.json").read_bytes())["udop_jax"])
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    weights = from_torch(tensors, pairs(manifest.architecture))
    return sides.our_training(manifest, Mode(), case.batch_size).start(weights)


def their_step(folder: Path, side: str) -> sides.Step:
    import transformers

    transformers.logging.disable_progress_bar()
    dtype, attention = side.split("/")
    model = transformers.UdopForConditionalGeneration.from_pretrained(
        folder, attn_implementation=attention, dropout_rate=0.0
    )
    return sides.their_training(model, dtype)


def measure(case: Case, folder: Path, side: str, seconds: float) -> Timing:
    step = our_step(case, folder) if side == "udop-jax" else their_step(folder, side)
    times, first_loss = sides.timed(step, case.batch_size, seconds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Timing(side, times, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024), first_loss)


def main() -> None:
    from udop_jax.layers.mode import native_dtype

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=CASES)
    parser.add_argument(
        "--peer", action="append", choices=PEERS, help="(default: all that are native)"
    )
    parser.add_argument("--seconds", type=float, default=30, help="of timed steps for each side")
    parser.add_argument("--json", type=Path, help="write each case's ratios here")
    arguments = parser.parse_args()
    print(
        ", ".join(f"{p} {importlib.metadata.version(p)}" for p in ("jax", "torch", "transformers"))
    )

    # Emulated bfloat16 is hundreds of times slower in PyTorch, and would take hours to lose.
    peers = [peer for peer in PEERS if peer.startswith(("float32", native_dtype()))]
    results = []
    for name in arguments.only or CASES:
        with (
            tempfile.TemporaryDirectory() as work,
            ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
            ) as pool,
        ):
            pool.submit(export_weights, CASES[name], Path(work, "model")).result()
            timings = []
            for side in ["udop-jax", *(arguments.peer or peers)]:
                job = pool.submit(
                    measure, CASES[name], Path(work, "model"), side, arguments.seconds
                )
                timings.append(timing := job.result())
                print(
                    f"{name:<11}{side:<15}{timing.median:7.2f} s ({min(timing.seconds):.2f} to "
                    f"{max(timing.seconds):.2f}, {len(timing.seconds)} steps)"
                    f"{timing.gigabytes:6.1f} GB  first loss {timing.first_loss:.3f}",
                    flush=True,
                )
        ours, peer = timings[0], min(timings[1:], key=lambda timing: timing.median)
        ratio, memory_ratio = peer.median / ours.median, peer.gigabytes / ours.gigabytes
        print(f"{name}: {ratio:.2f}x as fast as {peer.side}, in 1/{memory_ratio:.2f} of its memory")
        results.append({"name": name, "ratio": ratio, "memory_ratio": memory_ratio})
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
