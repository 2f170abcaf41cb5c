"""What an objective makes of a document, and the input layout that all objectives share."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
from jaxtyping import Bool, Float32, Int32
from numpy.typing import ArrayLike

from udop_jax.documents.document import Document
from udop_jax.documents.images import PageImage
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE, patch_count
from udop_jax.errors import UdopError
from udop_jax.text.pieces import Pieces
from udop_jax.text.vocabulary import EOS, Vocabulary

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
