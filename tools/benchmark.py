"""Times a training step beside transformers: `python tools/benchmark.py [--only NAME]`.

Both sides take the same weights and pages through the forward and backward pass, clipping and
AdamW, without dropout. Each configuration has a process of its own, so peak memory is its own.
The ratio is against the fastest of transformers' uncompiled configurations.
"""

import argparse
import functools
import importlib.metadata
import json
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from udop_jax.documents.images import square_pixels
from udop_jax.objectives.example import NO_BOX, Example, Lengths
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
LENGTHS = Lengths(inputs=512, targets=128)
VOCABULARY_SIZE = 33_201
MOST_STEPS = 7

Step = Callable[[list[Example]], float]


def draw_examples(count: int, rng: np.random.Generator) -> list[Example]:
    """Full-length examples, so that neither side has padding to save."""
    examples = []
    for _ in range(count):
        corners = rng.uniform(0.05, 0.85, (LENGTHS.inputs // 2, 2)).repeat(2, axis=0)
        boxes = np.hstack([corners, corners + np.array([0.06, 0.012])]).astype(np.float32)
        boxes[:8] = NO_BOX
        sizes = LENGTHS.inputs, LENGTHS.targets
        inputs, targets = (rng.integers(3, 32_000, size, np.int32) for size in sizes)
        image = Image.fromarray(rng.integers(0, 256, (256, 256, 3), np.uint8))
        examples.append(Example(inputs, boxes, targets, image))
    return examples


def export_weights(case: Case, folder: Path) -> None:
    from udop_jax.checkpoints.model import Manifest, Model
    from udop_jax.checkpoints.to_pytorch import to_pytorch
    from udop_jax.models.udop.config import UdopConfig
    from udop_jax.models.udop.weights import initial_weights

    small = UdopConfig(512, 8, 64, 2048, 6, 6, VOCABULARY_SIZE, vision_decoder=None)
    unused = Vocabulary.train(["a"], 200)  # The examples are ids already.
    manifest = Manifest(small, case.image_size, LENGTHS)
    to_pytorch(Model(manifest, unused, initial_weights(small, 0)), folder)


def our_step(case: Case, folder: Path) -> Step:
    import jax
    import safetensors.numpy

    from udop_jax.checkpoints.model import Manifest
    from udop_jax.checkpoints.torch_names import from_torch
    from udop_jax.layers.mode import Mode
    from udop_jax.models.udop.buckets import Buckets
    from udop_jax.models.udop.weights import bind
    from udop_jax.runner.optimizer import AdamW
    from udop_jax.runner.step import Loss, TrainState, TrainStep

    description = json.loads((folder / "config.json").read_bytes())["udop_jax"]
    manifest = Manifest.from_json(description)
    config = manifest.architecture
    weights = from_torch(safetensors.numpy.load_file(folder / "model.safetensors"), config)
    optimizer = AdamW()
    train = TrainStep(functools.partial(bind, config), optimizer, Loss(), Mode(), 0.0, seed=0)
    compiled = jax.jit(train, donate_argnums=0)
    state = jax.device_put(TrainState(np.int32(0), weights, optimizer.init(weights)))
    # As in training, the shape is fitted to a sample, which here shares no page with the steps.
    sample = [(example, 1.0) for example in draw_examples(192, np.random.default_rng(1))]
    buckets = Buckets.fit(sample, manifest.collator, LENGTHS, most=2)

    def step(examples: list[Example]) -> float:
        nonlocal state
        batch = buckets.collate(examples, max(map(buckets.number, examples)))
        state, metrics = jax.block_until_ready(compiled(state, batch))
        return float(metrics["loss"])

    return step


def their_step(case: Case, folder: Path, side: str) -> Step:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    dtype, attention = side.split("/")
    model = transformers.UdopForConditionalGeneration.from_pretrained(
        folder, attn_implementation=attention, dropout_rate=0.0
    ).train()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-8, (0.9, 0.98), fused=True)
    processor = json.loads((folder / "preprocessor_config.json").read_bytes())
    mean, deviation = (torch.tensor(processor[key]) for key in ("image_mean", "image_std"))

    def step(examples: list[Example]) -> float:
        rows = [
            (e.inputs, e.boxes, e.targets, square_pixels(e.image or b"", case.image_size))
            for e in examples
        ]
        inputs, boxes, targets, pixels = (
            torch.tensor(np.stack(column)) for column in zip(*rows, strict=True)
        )
        with torch.autocast("cpu", enabled=dtype == "bfloat16"):
            loss = model(
                input_ids=inputs.long(),
                attention_mask=torch.ones_like(inputs),
                bbox=boxes,
                pixel_values=((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2),
                labels=targets.long(),
                use_cache=False,
            ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    return step


def measure(case: Case, folder: Path, side: str, seconds: float) -> Timing:
    """After one step of warming up, times fresh batches until `seconds` have passed."""
    step = our_step(case, folder) if side == "udop-jax" else their_step(case, folder, side)
    rng = np.random.default_rng(0)
    first_loss = step(draw_examples(case.batch_size, rng))
    times: list[float] = []
    while not times or (sum(times) < seconds and len(times) < MOST_STEPS):
        examples = draw_examples(case.batch_size, rng)
        started = time.perf_counter()
        step(examples)
        times.append(time.perf_counter() - started)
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
