"""The same work for udop-jax and for transformers, as the benchmarks time it.

A training step is the forward and backward pass, clipping and AdamW, without dropout. A prediction
is `NEW_TOKENS` of greedy decoding. Both begin with examples on the host and end there.
"""

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from udop_jax.documents.images import square_pixels
from udop_jax.objectives.example import NO_BOX, Example, Lengths
from udop_jax.objectives.question import FREE
from udop_jax.text.vocabulary import EOS

if TYPE_CHECKING:
    from udop_jax.checkpoints.model import Manifest
    from udop_jax.layers.mode import Mode

LENGTHS = Lengths(inputs=512, targets=128)
NEW_TOKENS = 32
MOST_STEPS = 7

Step = Callable[[list[Example]], float]


class Compiled(NamedTuple):
    """`start` takes the weights. `gigabytes` is XLA's allocation, and `flops` is for one step."""

    start: Callable[[Any], Step]
    gigabytes: float
    flops: float = 0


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


def timed(step: Step, batch_size: int, seconds: float) -> tuple[list[float], float]:
    """After one step of warming up, whose result it also returns, times fresh batches."""
    rng, times = np.random.default_rng(0), []
    first = step(draw_examples(batch_size, rng))
    while not times or (sum(times) < seconds and len(times) < MOST_STEPS):
        examples = draw_examples(batch_size, rng)
        started = time.perf_counter()
        step(examples)
        times.append(time.perf_counter() - started)
    return times, first


def _collation(manifest: "Manifest", targets: int) -> Callable[[list[Example]], Any]:
    """To one shape, which holds the timed examples and more, as a fitted bucket would."""
    from udop_jax.models.padding import Shape

    sample = draw_examples(192, np.random.default_rng(0))
    longest = max(manifest.collator.shape(example).encoder for example in sample)
    return functools.partial(manifest.collator, shape=Shape(-(-longest // 8) * 8, targets))


def _gigabytes(compiled: Any) -> float:
    memory = compiled.memory_analysis()
    kept = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return (kept + memory.temp_size_in_bytes) / 1e9


def our_training(manifest: "Manifest", mode: "Mode", batch_size: int) -> Compiled:
    import jax

    from udop_jax.models.udop.flops import training_flops
    from udop_jax.models.weights import bind, weight_shapes
    from udop_jax.runner.optimizer import AdamW
    from udop_jax.runner.step import Loss, TrainState, TrainStep

    config, optimizer = manifest.architecture, AdamW()
    train = TrainStep(functools.partial(bind, config), optimizer, Loss(), mode, 0.0, seed=0)
    collate = _collation(manifest, LENGTHS.targets)
    batch = collate(draw_examples(batch_size, np.random.default_rng(0)))

    def first_state(weights: Any) -> TrainState:
        return TrainState(np.int32(0), weights, optimizer.init(weights))

    shapes = jax.eval_shape(first_state, weight_shapes(config))
    compiled = train.compiled(shapes).lower(shapes, batch).compile()

    def start(weights: Any) -> Step:
        state = jax.device_put(first_state(weights))

        def step(examples: list[Example]) -> float:
            nonlocal state
            state, metrics = jax.block_until_ready(compiled(state, collate(examples)))
            return float(metrics["loss"])

        return step

    return Compiled(start, _gigabytes(compiled), float(training_flops(config, batch)))


def our_prediction(manifest: "Manifest", mode: "Mode", batch_size: int) -> Compiled:
    from udop_jax.inference.engine import decode_batch
    from udop_jax.models.weights import weight_shapes

    config, collate = manifest.architecture, _collation(manifest, NEW_TOKENS)
    free = np.full(NEW_TOKENS, FREE, np.int32)

    def queries(examples: list[Example]) -> Any:
        return collate([Example(e.inputs, e.boxes, free, e.image) for e in examples])

    batch = queries(draw_examples(batch_size, np.random.default_rng(0)))
    compiled = decode_batch.lower(weight_shapes(config), batch, None, config, mode, 1).compile()

    def step(weights: Any, examples: list[Example]) -> float:
        tokens = np.asarray(compiled(weights, queries(examples), None)[0])
        return float((np.cumsum(tokens == EOS, axis=1) == 0).sum(axis=1).max())  # Steps taken.

    return Compiled(lambda weights: functools.partial(step, weights), _gigabytes(compiled))


def _their_inputs(model: Any, examples: list[Example]) -> dict[str, Any]:
    import torch
    from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    size = model.config.image_size
    rows = [(e.inputs, e.boxes, e.targets, square_pixels(e.image or b"", size)) for e in examples]
    columns = (*map(np.stack, zip(*rows, strict=True)), IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    inputs, boxes, targets, pixels, mean, deviation = (
        torch.tensor(column, device=model.device) for column in columns
    )
    return {
        "input_ids": inputs.long(),
        "attention_mask": torch.ones_like(inputs),
        "bbox": boxes,
        "pixel_values": ((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2).to(model.dtype),
        "labels": targets.long(),
    }


def their_training(model: Any, dtype: str) -> Step:
    import torch

    optimizer = torch.optim.AdamW(model.train().parameters(), 5e-8, (0.9, 0.98), fused=True)

    def step(examples: list[Example]) -> float:
        with torch.autocast(model.device.type, torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = model(**_their_inputs(model, examples), use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    return step


def their_prediction(model: Any, dtype: str) -> Step:
    import torch

    model = model.eval().to(getattr(torch, dtype))

    def step(examples: list[Example]) -> float:
        inputs = {k: v for k, v in _their_inputs(model, examples).items() if k != "labels"}
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        return float(model.generate(**inputs, **lengths, do_sample=False).cpu().shape[1] - 1)

    return step
