"""What an objective makes of a document, and the input layout that all objectives share."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Float32, Int32
from numpy.typing import ArrayLike

from udop_jax.documents.document import Document
from udop_jax.documents.images import PageImage
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE, patch_count
from udop_jax.errors import UdopError
from udop_jax.objectives.record import TaskRecord
from udop_jax.objectives.windows import OVERLAP, windows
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
}
"""The name, type and trailing shape of each of an example's arrays."""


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

    One that has `masked_patches` asks for their pixels. It has no `targets`, and spells out its
    words again in `characters`, which are code points.
    """

    inputs: Int32[np.ndarray, " inputs"]
    boxes: Float32[np.ndarray, "inputs 4"]
    targets: Int32[np.ndarray, " targets"]
    image: PageImage | None = dataclasses.field(default=None, repr=False)
    page: int = 0
    words: range = range(0)
    masked_patches: Bool[np.ndarray, " patches"] = dataclasses.field(
        default_factory=EMPTY_ARRAYS["masked_patches"].copy
    )
    characters: Int32[np.ndarray, " characters"] = dataclasses.field(
        default_factory=EMPTY_ARRAYS["characters"].copy
    )
    character_boxes: Float32[np.ndarray, "characters 4"] = dataclasses.field(
        default_factory=EMPTY_ARRAYS["character_boxes"].copy
    )

    @property
    def draws(self) -> bool:
        return len(self.masked_patches) > 0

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

    def choices(self, vocabulary: Vocabulary) -> Sequence[int] | None:
        """The tokens allowed in those places, or None for all."""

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


def window_pieces(
    document: Document, vocabulary: Vocabulary, lengths: Lengths, prompt: Sequence[int]
) -> Iterator[tuple[int, range, Pieces]]:
    """Each window's page and words, and the pieces of all that page's words."""
    room = lengths.room_after(prompt)
    for number, page in enumerate(document.pages):
        pieces = Pieces.of(page, vocabulary, room)
        for words in windows(pieces.counts[:, None], [room], OVERLAP):
            yield number, words, pieces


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
    return [
        Example.of_window(document, page, words, prompt_ids, pieces, target(page, words))
        for page, words, pieces in window_pieces(document, vocabulary, lengths, prompt_ids)
    ]
