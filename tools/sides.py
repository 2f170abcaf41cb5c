"""udop-jax's side of the benchmarks, on random examples. `peer.py` has transformers'.

A training step is the forward and backward pass, clipping and AdamW, without dropout. A prediction
is `NEW_TOKENS` of greedy decoding. Both begin with examples on the host and end there.
"""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from peer import Step
from PIL import Image

from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.question import FREE
from udop_jax.objectives.tagging import Tagging

if TYPE_CHECKING:
    from udop_jax.checkpoints.model import Manifest
    from udop_jax.layers.mode import Mode
    from udop_jax.models.udop.config import UdopConfig

LENGTHS = Lengths(inputs=512, targets=128)
NEW_TOKENS = 32
MOST_STEPS = 7

SIZES = {
    "large": {"width": 1024, "heads": 16, "feed_forward": 4096, "layers": 24},
    "small": {"width": 512, "heads": 8, "feed_forward": 2048, "layers": 6},
    "tiny": {"width": 128, "heads": 2, "feed_forward": 512, "layers": 2},
}


class Compiled(NamedTuple):
    """`start` takes the weights. A training step has XLA's `gigabytes`, and its `flops`."""

    start: Callable[[Any], Step]
    gigabytes: float = 0
    flops: float = 0


def architecture(size: str) -> "UdopConfig":
    from udop_jax.models.udop.config import UdopConfig

    width, heads, feed_forward, layers = SIZES[size].values()
    return UdopConfig(width, heads, 64, feed_forward, layers, layers, vision_decoder=None)


def draw_examples(
    count: int, rng: np.random.Generator, lengths: Lengths = LENGTHS
) -> list[Example]:
    """Of full length. Only transformers pads them, for the patches that tokens lie on."""
    examples = []
    for _ in range(count):
        corners = rng.uniform(0.05, 0.85, (lengths.inputs // 2, 2)).repeat(2, axis=0)
        boxes = np.hstack([corners, corners + np.array([0.06, 0.012])]).astype(np.float32)
        boxes[:8] = 0  # The prompt.
        sizes = lengths.inputs, lengths.targets
        inputs, targets = (rng.integers(3, 32_000, size, np.int32) for size in sizes)
        image = Image.fromarray(rng.integers(0, 256, (256, 256, 3), np.uint8))
        examples.append(Example(inputs, boxes, targets, image))
    return examples


def timed(
    step: Step, batch_size: int, seconds: float, lengths: Lengths
) -> tuple[list[float], float]:
    """After one step of warming up, whose result it also returns, times fresh batches."""
    rng, times = np.random.default_rng(0), []
    first = step(draw_examples(batch_size, rng, lengths))
    while not times or (sum(times) < seconds and len(times) < MOST_STEPS):
        examples = draw_examples(batch_size, rng, lengths)
        started = time.perf_counter()
        step(examples)
        times.append(time.perf_counter() - started)
    return times, first


def _collation(manifest: "Manifest") -> Callable[[Sequence[Example]], Any]:
    """To one shape, which holds the timed examples and more, as a fitted bucket would."""
    from udop_jax.models.padding import Shape

    sample = draw_examples(256, np.random.default_rng(0), manifest.lengths)
    longest = max(manifest.collator.shape(example).encoder for example in sample)
    shape = Shape(-(-longest // 8) * 8, manifest.lengths.targets)
    return functools.partial(manifest.collator, shape=shape)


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
    collate = _collation(manifest)
    batch = collate(draw_examples(batch_size, np.random.default_rng(0), manifest.lengths))

    def first_state(weights: Any) -> TrainState:
        return TrainState(np.int32(0), weights, optimizer.init(weights))

    shapes = jax.eval_shape(first_state, weight_shapes(config))
    compiled = train.compiled(shapes).lower(shapes, batch).compile()

    def start(weights: Any) -> Step:
        state = jax.device_put(first_state(weights))

        def step(examples: Sequence[Example]) -> float:
            nonlocal state
            state, metrics = jax.block_until_ready(compiled(state, collate(examples)))
            return float(metrics["loss"])

        return step

    return Compiled(start, _gigabytes(compiled), float(training_flops(config, batch)))


def our_prediction(manifest: "Manifest", mode: "Mode") -> Compiled:
    """Through the engine that users get, which makes its own batches and compiles them on use."""
    from udop_jax.checkpoints.model import Model
    from udop_jax.inference.engine import Engine

    free = np.full(NEW_TOKENS, FREE, np.int32)

    def start(weights: Any) -> Step:
        engine = Engine(Model(manifest, cast(Any, None), weights), mode)

        def step(examples: Sequence[Example]) -> float:
            queries = [dataclasses.replace(own, targets=free) for own in examples]
            return max(len(own.tokens) for own in engine.decode(queries, None, beams=1))

        return step

    return Compiled(start)


def prediction_flops(manifest: "Manifest", queries: list[Example], question: Any) -> float:
    """Without padding, and with logits only for the tokens that may be chosen."""
    from udop_jax.models.layoutlmv3 import flops as encoders
    from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
    from udop_jax.models.padding import Shape
    from udop_jax.models.udop import flops as udops

    config, collator = manifest.architecture, manifest.collator
    batch = collator(queries, Shape(*np.max(list(map(collator.shape, queries)), axis=0)))
    if isinstance(config, LayoutLMv3Config):
        return float(encoders.training_flops(config, batch)) / 3
    if isinstance(question, Tagging):
        config = dataclasses.replace(config, vocabulary_size=len(question.tags))
    return float(udops.training_flops(config, batch)) / 3
