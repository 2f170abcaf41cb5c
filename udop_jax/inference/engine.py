"""Runs examples through a model in batches of few shapes, and returns results in order."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array
from PIL import Image

from udop_jax.checkpoints.model import Model
from udop_jax.documents.document import Document
from udop_jax.errors import UdopError
from udop_jax.inference.decoding import beam_search
from udop_jax.layers.mode import Mode
from udop_jax.layers.patches import denormalised, unpatchify
from udop_jax.models.protocol import Network, Weights
from udop_jax.models.udop.batch import Batch, Shape
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.udop.weights import bind
from udop_jax.objectives.example import Choices, Decoded, Example, Question
from udop_jax.text.vocabulary import EOS

MAX_BEAMS = 64

_POSITIONS_PER_DEVICE = 8192
_FEWEST_AT_ONCE = 128
_WINDOWS_IN_A_DOCUMENT = 8  # With longer documents, fewer are taken at a time.

Answer = TypeVar("Answer")


@functools.partial(jax.jit, static_argnames=("config", "mode"))
def _score(weights: Weights, batch: Batch, config: UdopConfig, mode: Mode) -> Array:
    return mode.placement.constrain(bind(config, weights).score(batch, mode).log_probability)


@functools.partial(jax.jit, static_argnames=("config", "mode", "beams"))
def decode_batch(
    weights: Weights,
    batch: Batch,
    choices: Choices | None,
    config: UdopConfig,
    mode: Mode,
    beams: int,
) -> tuple[Array, Array]:
    template = jax.numpy.where(batch.target_mask, batch.targets, EOS)
    network: Network = bind(config, weights)
    next_token, cache = network.start_decoding(
        batch.inputs,
        beams,
        template.shape[1],
        jax.numpy.asarray(choices.tokens) if choices else None,
        mode,
    )
    return mode.placement.constrain(beam_search(next_token, cache, template, choices, beams))


@functools.partial(jax.jit, static_argnames=("config", "mode"))
def _draw(weights: Weights, batch: Batch, config: UdopConfig, mode: Mode) -> tuple[Array, Array]:
    drawing = bind(config, weights).draw(batch, mode)
    return mode.placement.constrain((unpatchify(denormalised(drawing.patches)), drawing.errors))


class Drawn(NamedTuple):
    """The page with its masked patches drawn, and the mean squared error of each of those."""

    image: Image.Image
    errors: np.ndarray


def _padded(length: int) -> int:
    """Rounds up to 64, 128, 192, 256, 384, 512, 640 and so on, so that few shapes are compiled."""
    step = max(64 if length <= 256 else 128, 2 ** (length.bit_length() - 4))
    return -(-length // step) * step


@dataclasses.dataclass(frozen=True, eq=False)
class Engine:
    """Spreads each batch over the mode's devices.

    With several hosts, all must ask the same, and all get every result.
    """

    model: Model
    mode: Mode
    before_batch: Callable[[], None] = lambda: None

    @property
    def chunk_size(self) -> int:
        """Examples or documents to take at a time: enough to sort into even batches."""
        return max(_FEWEST_AT_ONCE, 8 * self.mode.placement.parts("batch"))

    def score(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """The log-probability of each target token."""
        results = {}
        for places, batch in self._batches(examples, beams=1):
            rows = _score(self.model.weights, batch, self.model.manifest.architecture, self.mode)
            for place, row in zip(places, np.asarray(rows), strict=False):
                results[place] = row[: len(examples[place].targets)]
        return [results[place] for place in range(len(examples))]

    def draw(self, examples: Sequence[Example]) -> list[Drawn]:
        results = {}
        for places, batch in self._batches(examples, beams=1):
            outputs = _draw(self.model.weights, batch, self.model.manifest.architecture, self.mode)
            for place, pixels, errors in zip(places, *jax.device_get(outputs), strict=False):
                results[place] = Drawn(
                    Image.fromarray(pixels), errors[examples[place].masked_patches]
                )
        return [results[place] for place in range(len(examples))]

    def decode(
        self, examples: Sequence[Example], choices: Choices | None, beams: int
    ) -> list[Decoded]:
        """Fills the `FREE` places of each example's target."""
        if not 1 <= beams <= MAX_BEAMS:
            raise UdopError(f"beams must be from 1 to {MAX_BEAMS}, not {beams}")
        config = self.model.manifest.architecture
        results = {}
        for places, batch in self._batches(examples, beams):
            outputs = decode_batch(self.model.weights, batch, choices, config, self.mode, beams)
            for place, tokens, scores in zip(places, *jax.device_get(outputs), strict=False):
                end = [*tokens.tolist(), EOS].index(EOS) + 1
                results[place] = Decoded(tokens[:end], scores[:end])
        return [results[place] for place in range(len(examples))]

    def answers(
        self, question: Question[Answer], documents: Iterable[Document], beams: int
    ) -> Iterator[tuple[Document, Answer]]:
        """Each document with its answer, holding only a bounded number in memory."""
        vocabulary, lengths = self.model.vocabulary, self.model.manifest.lengths
        remaining = iter(documents)
        while True:
            chunk, flat = [], list[Example]()
            for document in itertools.islice(remaining, self.chunk_size):
                chunk.append((document, question.queries(document, vocabulary, lengths)))
                flat += chunk[-1][1]
                if len(flat) >= _WINDOWS_IN_A_DOCUMENT * self.chunk_size:
                    break
            if not chunk:
                return
            decoded = iter(self.decode(flat, question.choices(vocabulary), beams))
            for document, own in chunk:
                results = [(query, next(decoded)) for query in own]
                yield document, question.answer(document, vocabulary, results)

    def _batches(
        self, examples: Sequence[Example], beams: int
    ) -> Iterator[tuple[list[int], Batch]]:
        """Batches of similar length, longest first. Repeats of the last example fill them up."""
        collator = self.model.manifest.collator
        devices = self.mode.placement.parts("batch")
        shapes = [collator.shape(example) for example in examples]
        order = sorted(range(len(examples)), key=lambda place: -shapes[place].encoder)
        beside_text = self.model.manifest.lengths.patches * collator.dual
        start = 0
        while start < len(order):
            length = _padded(shapes[order[start]].encoder)
            most = max(_POSITIONS_PER_DEVICE // (max(length + beside_text, 256) * beams), 1)
            needed = -(-(len(order) - start) // devices)
            rows = devices * 2 ** min(most.bit_length() - 1, (needed - 1).bit_length())
            places = order[start : start + rows]
            chosen = [examples[place] for place in places + places[-1:] * (rows - len(places))]
            shape = Shape(length, _padded(max(shapes[place].decoder for place in places) or 1))
            self.before_batch()
            yield places, self.mode.placement.put_batch(collator(chosen, shape))
            start += rows
