"""Runs examples through a model in batches of few shapes, and returns results in order."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from PIL import Image

from udop_jax.checkpoints.model import Model
from udop_jax.checkpoints.sources import open_model
from udop_jax.documents.document import Document
from udop_jax.errors import UdopError
from udop_jax.inference.batching import Batching, Budget, Group
from udop_jax.inference.decoding import beam_search
from udop_jax.layers.mode import Mode
from udop_jax.layers.output import TokenScores
from udop_jax.layers.patches import denormalised, unpatchify
from udop_jax.layers.placement import put
from udop_jax.models.architectures import Architecture
from udop_jax.models.padding import padded
from udop_jax.models.protocol import Sharder, Weights
from udop_jax.models.udop.batch import Batch, Inputs
from udop_jax.models.udop.encoder import Encoded
from udop_jax.models.udop.model import Stepping
from udop_jax.models.weights import bind
from udop_jax.objectives.encoder import adapted
from udop_jax.objectives.example import Example
from udop_jax.objectives.question import FREE, Choices, Decoded, Question
from udop_jax.text.encoder_vocabulary import EncoderVocabulary
from udop_jax.text.vocabulary import EOS

MAX_BEAMS = 64

_MEMORY_STEP = 128  # Coarser than an encoder's lengths, since a decoder is slower to compile.
_FEWEST_AT_ONCE = 128
_FORCED_STRIDE = 3  # Most words and their tags then take one step.
_WINDOWS_IN_A_DOCUMENT = 8  # With longer documents, fewer are taken at a time.


@functools.partial(jax.jit, static_argnames=("config", "mode"))
def _score(weights: Weights, batch: Batch, config: Architecture, mode: Mode) -> Array:
    return mode.placement.constrain(bind(config, weights).score(batch, mode).log_probability)


@functools.partial(jax.jit, static_argnames=("config", "mode"))
def _for_decoding(weights: Weights, config: Architecture, mode: Mode) -> Stepping:
    return bind(config, weights).for_decoding(mode)


@functools.partial(jax.jit, static_argnames=("config", "mode"))
def _encode(weights: Weights, inputs: Inputs, config: Architecture, mode: Mode) -> Encoded:
    return mode.placement.constrain(bind(config, weights).encode(inputs, mode), "batch")


@functools.partial(jax.jit, static_argnames="length")
def _lengthened(encoded: Encoded, length: int) -> Encoded:
    def pad(x: Array) -> Array:
        return jnp.pad(x, [(0, 0), (0, length - x.shape[1]), (0, 0)][: x.ndim])

    return jax.tree.map(pad, encoded)


def _equally_long(parts: list[Encoded]) -> list[Encoded]:
    length = -(-max(own.mask.shape[1] for own in parts) // _MEMORY_STEP) * _MEMORY_STEP
    return [_lengthened(own, length) for own in parts]


@functools.partial(jax.jit, static_argnames=("config", "mode", "beams", "stride"))
def _decode(
    weights: Weights,
    parts: list[Encoded],
    template: Array,
    stepping: Stepping,
    choices: Choices | None,
    config: Architecture,
    mode: Mode,
    beams: int,
    stride: int,
) -> tuple[Array, Array]:
    """The template has each part's first row, then each one's second: none changes its device."""
    encoded = jax.tree.map(lambda *own: jax.lax.collapse(jnp.stack(own, axis=1), 0, 2), *parts)
    tokens = jnp.asarray(choices.tokens) if choices else None
    next_token, cache = bind(config, weights).start_decoding(
        stepping, encoded, beams, template.shape[1], tokens, mode
    )
    found = beam_search(next_token, cache, template, choices, beams, stride, mode.placement)
    return mode.placement.constrain(found)


@functools.partial(jax.jit, static_argnames=("config", "mode"))
def _draw(weights: Weights, batch: Batch, config: Architecture, mode: Mode) -> tuple[Array, Array]:
    drawing = bind(config, weights).draw(batch, mode)
    return mode.placement.constrain((unpatchify(denormalised(drawing.patches)), drawing.errors))


@functools.partial(jax.jit, static_argnames=("config", "mode", "method"))
def _call(weights: Weights, batch: Any, config: Architecture, mode: Mode, method: str) -> Array:
    return mode.placement.constrain(getattr(bind(config, weights), method)(batch, mode))


class Sums(NamedTuple):
    """Of one term of the loss. `right` counts the right places, and is NaN for pixels."""

    places: Any
    loss: Any
    right: Any


@functools.partial(jax.jit, static_argnames=("config", "mode"))
def _sums(weights: Weights, batch: Any, config: Architecture, mode: Mode) -> dict[str, Sums]:
    def of_rows(term: TokenScores | Array, real: Array) -> Sums:
        if isinstance(term, TokenScores):
            parts = Sums(real, -term.log_probability, term.is_right)
        else:
            parts = Sums(real, term, np.nan)
        return Sums(*(jnp.where(real, x, 0).reshape(len(real), -1).sum(axis=1) for x in parts))

    terms = bind(config, weights).terms(batch, mode).items()
    return mode.placement.constrain({name: of_rows(own, batch.scored[name]) for name, own in terms})


class Drawn(NamedTuple):
    """The page with its masked patches drawn, and the mean squared error of each of those."""

    image: Image.Image
    errors: np.ndarray


def _in_order(batches: Iterable[tuple[Sequence[int], Any]]) -> list[Any]:
    """Each example's row of the arrays. The host prepares a batch while the one before it runs."""
    results: dict[int, Any] = {}
    for (places, arrays), _ in itertools.pairwise(itertools.chain(batches, [((), None)])):
        rows = jax.device_get(arrays)
        for row, place in enumerate(places):
            results.setdefault(place, jax.tree.map(operator.itemgetter(row), rows))
    return [results[place] for place in sorted(results)]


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

    @functools.cached_property
    def _stepping(self) -> Stepping:
        return self._apply(_for_decoding)

    def _batching(self, examples: Sequence[Example]) -> Batching:
        manifest = self.model.manifest
        shapes = list(map(manifest.collator.shape, examples))
        return Batching(shapes, manifest, self.mode, Budget.of(self.mode))

    def _collated(self, examples: Sequence[Example], group: Group) -> Any:
        self.before_batch()
        batch = self.model.manifest.collator([examples[own] for own in group.places], group.shape)
        return self.mode.placement.put_batch(batch)

    def _apply(self, function: Callable[..., Any], *arguments: Any, **more: Any) -> Any:
        config = self.model.manifest.architecture
        return function(self.model.weights, *arguments, config=config, mode=self.mode, **more)

    def _run(self, function: Callable[..., Any], examples: Sequence[Example], **more: Any) -> Any:
        return _in_order(
            (group.places, self._apply(function, self._collated(examples, group), **more))
            for group in self._batching(examples).for_one_pass()
        )

    def score(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """The log-probability of each target token."""
        pairs = zip(examples, self._run(_score, examples), strict=True)
        return [row[: len(example.targets)] for example, row in pairs]

    def sums(self, examples: Sequence[Example]) -> list[dict[str, Sums]]:
        return self._run(_sums, examples)

    def predict(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """An encoder's logits, or an image tokenizer's codes."""
        return self._run(_call, examples, method="predict")

    def draw(self, examples: Sequence[Example]) -> list[Drawn]:
        pairs = zip(examples, self._run(_draw, examples), strict=True)
        return [
            Drawn(Image.fromarray(pixels), errors[own.masked_patches])
            for own, (pixels, errors) in pairs
        ]

    def pictures(self, examples: Sequence[Example]) -> list[Image.Image]:
        """What UDOP draws of masked patches, or an image tokenizer of its codes."""
        if examples[0].draws:
            return [drawn.image for drawn in self.draw(examples)]
        return list(map(Image.fromarray, self._run(_call, examples, method="picture")))

    def decode(
        self, examples: Sequence[Example], choices: Choices | None, beams: int
    ) -> list[Decoded]:
        """Fills the `FREE` places of each example's target."""
        if beams not in range(1, MAX_BEAMS + 1):
            raise UdopError(f"beams must be from 1 to {MAX_BEAMS}, not {beams!r}")
        is_mostly_free = sum(np.mean(own.targets == FREE) - 0.5 for own in examples) > 0
        stride = 1 if is_mostly_free else _FORCED_STRIDE
        batching = self._batching(examples)

        def decoded(group: Group) -> tuple[Sequence[int], Any]:
            parts = batching.parts(group)
            encoded = {
                own: self._apply(_encode, self._collated(examples, own).inputs)
                for own in dict.fromkeys(parts)  # Those that only fill the batch up are alike.
            }
            places = np.stack([own.places for own in parts], axis=1).ravel().tolist()
            targets = [examples[place].targets for place in places]
            template = padded(targets, (group.shape.decoder,), EOS, np.int32)
            memory = _equally_long([encoded[own] for own in parts])
            arguments = memory, self.mode.placement.put_batch(template), self._stepping, choices
            return places, self._apply(_decode, *arguments, beams=beams, stride=stride)

        rows, results = _in_order(map(decoded, batching.for_decoding(beams))), []
        for own, (tokens, scores) in zip(examples, rows, strict=True):
            end = min([*tokens.tolist(), EOS].index(EOS) + 1, len(own.targets))
            results.append(Decoded(tokens[:end], scores[:end]))
        return results

    def answers[Answer](
        self, question: Question[Answer], documents: Iterable[Document], beams: int
    ) -> Iterator[tuple[Document, Answer]]:
        """Each document with its answer, holding only a bounded number in memory."""
        vocabulary, lengths = self.model.vocabulary, self.model.manifest.lengths
        remaining, question = iter(documents), adapted(question, vocabulary)
        while True:
            chunk, flat = [], list[Example]()
            for document in itertools.islice(remaining, self.chunk_size):
                chunk.append((document, question.queries(document, vocabulary, lengths)))
                flat += chunk[-1][1]
                if len(flat) >= _WINDOWS_IN_A_DOCUMENT * self.chunk_size:
                    break
            if not chunk:
                return
            decoded: Iterator[Any]
            if isinstance(vocabulary, EncoderVocabulary):
                decoded = iter(self.predict(flat))
            else:
                decoded = iter(self.decode(flat, question.choices(vocabulary), beams))
            for document, own in chunk:
                results = [(query, next(decoded)) for query in own]
                yield document, question.answer(document, vocabulary, results)


def open_engine(
    source: str,
    mode: Mode,
    image_size: int | None,
    lengths: Mapping[Any, int],
    sharder: Sharder | None = None,
) -> Engine:
    """The sizes are those of `Manifest.resized`. A mode that has a mesh needs a `sharder`."""
    model = open_model(source, sharder)
    if "decoder" in model.weights and "horizontal_bias" not in model.weights["encoder"]:
        raise UdopError(
            f"{source}: T5 knows nothing of pages; fine-tune it with `udop train` first"
        )
    manifest = model.manifest.resized(image_size, lengths)
    own = model.weights
    weights = put(own, sharder(own)) if sharder else jax.device_put(own)
    return Engine(Model(manifest, model.vocabulary, weights), mode)
