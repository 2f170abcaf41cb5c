"""What an objective makes of a document, and the input layout that all objectives share."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Float32, Int32
from numpy.typing import ArrayLike

from udop_jax.documents.document import Document
from udop_jax.documents.images import PageImage
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE, patch_count
from udop_jax.errors import UdopError
from udop_jax.fields.text import PageText
from udop_jax.objectives.record import TaskRecord
from udop_jax.objectives.windows import OVERLAP, windows
from udop_jax.text.encoder_vocabulary import AnyVocabulary
from udop_jax.text.pieces import Pieces
from udop_jax.text.vocabulary import EOS, Vocabulary

FREE = -1
"""In the target of an example to be decoded: a place that the model fills. The rest is forced."""

MAX_LENGTH = 16_384

_EOS_BOX = np.ones(4, np.float32)

EMPTY_ARRAYS: Mapping[str, np.ndarray] = {
    "inputs": np.zeros(0, np.int32),
    "boxes": np.zeros((0, 4), np.float32),
    "targets": np.zeros(0, np.int32),
    "masked_patches": np.zeros(0, bool),
    "characters": np.zeros(0, np.int32),
    "character_boxes": np.zeros((0, 4), np.float32),
    "tags": np.zeros(0, np.int32),
    "unknown_tags": np.zeros(0, bool),
    "category": np.zeros(0, np.int32),
    "span": np.zeros(0, np.int32),
    "hidden_tokens": np.zeros(0, np.int32),
    "image_codes": np.zeros(0, np.int32),
    "alignments": np.zeros(0, np.int32),
}
"""The name, type and trailing shape of each of an example's arrays."""


def _empty(name: str) -> Any:
    return dataclasses.field(default_factory=EMPTY_ARRAYS[name].view)


@dataclasses.dataclass(frozen=True)
class Lengths:
    """The most tokens and characters that an example may have, and the patches of its image."""

    inputs: int = 512
    targets: int = 512
    characters: int = 1536
    patches: int = patch_count(DEFAULT_IMAGE_SIZE)

    def room_after(self, prompt: Sequence[int], reserved: int = 0) -> int:
        """Input tokens left for words, beside the prompt, both EOS tokens and `reserved` more."""
        room = self.inputs - len(prompt) - 2 - reserved
        if room < 1:
            raise UdopError(
                f"a prompt of {len(prompt)} tokens leaves no room in an input of {self.inputs}"
            )
        return room


@dataclasses.dataclass(frozen=True, eq=False)
class Example:
    """One window of one page, with boxes from 0 to 1.

    One that `draws` asks for the pixels of its `masked_patches`. It has no `targets`, and spells
    out its words again in `characters`, which are code points. `subject` numbers the questions or
    keys that are put to one document.
    """

    inputs: Int32[np.ndarray, " inputs"]
    boxes: Float32[np.ndarray, "inputs 4"]
    targets: Int32[np.ndarray, " targets"]
    image: PageImage | None = dataclasses.field(default=None, repr=False)
    page: int = 0
    words: range = range(0)
    subject: int = 0
    masked_patches: Bool[np.ndarray, " patches"] = _empty("masked_patches")
    characters: Int32[np.ndarray, " characters"] = _empty("characters")
    character_boxes: Float32[np.ndarray, "characters 4"] = _empty("character_boxes")

    # An encoder has no `targets`, but labels for its heads, in which -1 is not scored.
    tags: Int32[np.ndarray, " inputs"] = _empty("tags")
    unknown_tags: Bool[np.ndarray, " tags"] = _empty("unknown_tags")
    category: Int32[np.ndarray, " 1"] = _empty("category")
    span: Int32[np.ndarray, " 2"] = _empty("span")
    hidden_tokens: Int32[np.ndarray, " inputs"] = _empty("hidden_tokens")
    image_codes: Int32[np.ndarray, " patches"] = _empty("image_codes")
    alignments: Int32[np.ndarray, " inputs"] = _empty("alignments")
    owners: Int32[np.ndarray, " inputs"] = _empty("tags")  # Each token's word. It is not stored.

    @property
    def draws(self) -> bool:
        return len(self.masked_patches) > 0 and not len(self.image_codes)

    @classmethod
    def build(
        cls,
        document: Document,
        page: int,
        words: range,
        *,
        prompt: Sequence[int],
        tokens: Sequence[int],
        boxes: ArrayLike,
        targets: Sequence[int],
    ) -> Self:
        """Lays out prompt, EOS, tokens, EOS, and ends the target with EOS.

        Each of the `tokens` has one of the `boxes`; the prompt has the zero box.
        """
        parts: list[ArrayLike] = [
            np.zeros((len(prompt), 4)),
            _EOS_BOX,
            np.reshape(boxes, (-1, 4)),
            _EOS_BOX,
        ]
        return cls(
            inputs=np.array([*prompt, EOS, *tokens, EOS], np.int32),
            boxes=np.vstack(parts, dtype=np.float32),
            targets=np.array([*targets, EOS], np.int32),
            image=document.pages[page].image,
            page=page,
            words=words,
        )

    @classmethod
    def of_window(
        cls,
        document: Document,
        page: int,
        words: range,
        prompt: Sequence[int],
        pieces: Pieces,
        targets: Sequence[int],
    ) -> Self:
        """With the window's words as they stand. `pieces` are those of all the page's words."""
        tokens, boxes = pieces.tokens_in(words), pieces.boxes_in(words)
        return cls.build(
            document, page, words, prompt=prompt, tokens=tokens, boxes=boxes, targets=targets
        )

    @classmethod
    def from_features(cls, features: Mapping[str, Any]) -> Self:
        """From an element of a SeqIO Task's dataset, as NumPy."""
        arrays: dict[str, Any] = {name: features[name] for name in EMPTY_ARRAYS if name in features}
        return cls(**arrays, image=features["image"] or None)


@dataclasses.dataclass(frozen=True, eq=False)
class Decoded:
    """The tokens that a model chose for an example, up to and including EOS."""

    tokens: Int32[np.ndarray, " targets"]
    log_probabilities: Float[np.ndarray, " targets"]

    @property
    def probability(self) -> float:
        return self.probability_of(0, len(self.tokens))

    def probability_of(self, start: int, stop: int) -> float:
        return float(np.exp(self.log_probabilities[start:stop].sum()))


class Choices(NamedTuple):
    """What may fill a target's `FREE` places, as an automaton that starts in state 0.

    `moves` has the state that each of the `tokens` leads to, or -1 where it may not come.
    """

    tokens: Int32[np.ndarray, " choices"]
    moves: Int32[np.ndarray, "states choices"]

    @classmethod
    def any_of(cls, tokens: Sequence[int]) -> "Choices":
        return cls(np.array(tokens, np.int32), np.zeros((1, len(tokens)), np.int32))

    @classmethod
    def of_sequences(cls, sequences: Sequence[tuple[int, ...]]) -> "Choices":
        """Exactly one of them. Each must end in EOS."""
        tokens = np.unique(np.concatenate(sequences)).astype(np.int32)
        starts = sorted({own[:length] for own in sequences for length in range(len(own))})
        states = {start: number for number, start in enumerate(starts)}
        moves = np.full((len(states), len(tokens)), -1, np.int32)
        for own in sequences:
            for place, token in enumerate(own):
                moves[states[own[:place]], tokens.searchsorted(token)] = states.get(
                    own[: place + 1], 0
                )
        return cls(tokens, moves)


class Objective(Protocol):
    """Makes training examples that fit `lengths`, with all its randomness from `rng`."""

    def __call__(
        self,
        document: Document,
        vocabulary: Vocabulary,
        lengths: Lengths,
        rng: np.random.Generator,
        /,
    ) -> Iterable[Example]: ...


Answer_co = TypeVar("Answer_co", covariant=True)


@runtime_checkable
class Question(Protocol[Answer_co]):
    """The way from an unlabelled document, through decoding, to one answer for all its windows."""

    def queries(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths
    ) -> list[Example]:
        """Examples whose targets are `FREE` wherever the model decides."""

    def choices(self, vocabulary: Vocabulary) -> Choices | None:
        """What may fill those places; None for anything."""

    def answer(
        self,
        document: Document,
        vocabulary: Vocabulary,
        results: Sequence[tuple[Example, Decoded]],
    ) -> Answer_co: ...


@runtime_checkable
class ScoredQuestion(Question[Any], Protocol):
    """An objective whose answers to whole documents are scored against their annotations."""

    kind: ClassVar[str]

    def as_taught(self, record: TaskRecord) -> Self:
        """With the prompt, labels or fields that a model learnt, not the dataset's own."""

    def compare(self, document: Document, answer: Any) -> tuple[Any, Any]:
        """The target and the prediction, in the form that the Task's metrics take."""


@dataclasses.dataclass(frozen=True, eq=False)
class Window:
    """A run of one page's words. `pieces`, of all that page's words, are needed for an example."""

    document: Document
    page: int
    words: range
    pieces: Pieces | None = None

    @functools.cached_property
    def text(self) -> PageText:
        return PageText.of(self.document.pages[self.page], self.words)

    def holds(self, page: int, words: range) -> bool:
        own = self.words
        return page == self.page and own.start <= words.start < words.stop <= own.stop

    def example(self, prompt: Sequence[int], targets: Sequence[int]) -> Example:
        assert self.pieces
        return Example.of_window(self.document, self.page, self.words, prompt, self.pieces, targets)


class Windows:
    """Cuts a document into overlapping windows. However many prompts, it is encoded once."""

    def __init__(self, document: Document, vocabulary: AnyVocabulary, lengths: Lengths) -> None:
        self._document, self._vocabulary, self._lengths = document, vocabulary, lengths
        self._pieces = [Pieces.of(page, vocabulary, lengths.inputs) for page in document.pages]
        self._window = functools.cache(Window)  # Each keeps its text.

    def after(self, prompt: Sequence[int], overlap: float = OVERLAP) -> list[Window]:
        room, result = self._lengths.room_after(prompt), []
        for number, pieces in enumerate(self._pieces):
            if pieces.counts.max(initial=0) > room:
                pieces = Pieces.of(self._document.pages[number], self._vocabulary, room)
            runs = windows(pieces.counts[:, None], [room], overlap)
            result += [self._window(self._document, number, words, pieces) for words in runs]
        return result


def page_examples(
    document: Document,
    vocabulary: Vocabulary,
    lengths: Lengths,
    prompt: str,
    target: Callable[[int, range], Sequence[int]],
) -> list[Example]:
    """The prompt and the plain words of every window of every page.

    `target` takes a page's index and the window's words. Where they lack the answer, return [].
    """
    prompt_ids = vocabulary.encode(prompt)
    cut = Windows(document, vocabulary, lengths).after(prompt_ids)
    return [window.example(prompt_ids, target(window.page, window.words)) for window in cut]
