"""LayoutLMv3's pretraining (its paper's section 2.2): masked text, masked image, and alignment."""

import dataclasses
import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from jaxtyping import Bool, Float, Int

from udop_jax.documents.document import Document
from udop_jax.errors import UdopError
from udop_jax.objectives.encoder.inputs import IGNORED, Input, Inputs
from udop_jax.objectives.example import Example, Lengths
from udop_jax.text.encoder_vocabulary import EncoderVocabulary

MOST_HIDDEN = 1 / 3
"""Of an input's tokens. A batch has room for that many."""

_MASKED_SHARE, _RANDOM_SHARE = 0.8, 0.1
_SMALLEST_BLOCK, _FLATTEST_BLOCK, _ATTEMPTS = 16, 0.3, 10
_UNALIGNED_ABOVE = 0.98


def poisson_spans(
    count: int, rate: float, mean_span: float, rng: np.random.Generator
) -> Bool[np.ndarray, " count"]:
    """Exactly `rate` of the tokens, and at least one. A length of 0 is drawn again."""
    mask, left = np.zeros(count, bool), min(max(round(count * rate), 1), count)
    while left:
        length = min(rng.poisson(mean_span), left)
        start = rng.integers(count - length + 1)
        mask[start : start + length], left = True, left - (~mask[start : start + length]).sum()
    return mask


def block_mask(grid: int, count: int, rng: np.random.Generator) -> Bool[np.ndarray, " patches"]:
    """BEiT's: rectangles of at least 16 patches, until `count` are masked or no more fit."""
    mask, failures = np.zeros((grid, grid), bool), 0
    while (left := count - mask.sum()) and failures < _ATTEMPTS:
        area = rng.uniform(*sorted((_SMALLEST_BLOCK, left)))
        aspect = _FLATTEST_BLOCK ** rng.uniform(-1, 1)
        height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        failures += 1
        if max(height, width) < grid:
            top, start = rng.integers([grid - height + 1, grid - width + 1])
            block = mask[top : top + height, start : start + width]
            if 0 < (~block).sum() <= left:
                block[:], failures = True, 0
    return mask.ravel()


def masked_shares(
    boxes: Float[np.ndarray, "boxes 4"], mask: Bool[np.ndarray, " patches"]
) -> Float[np.ndarray, " boxes"]:
    """Of each box's area, on the scale of 0 to 1. A box without any counts as a point."""
    grid = math.isqrt(len(mask))
    edges = np.arange(grid + 1) / grid
    starts = boxes[:, :2, None].clip(max=1 - 1e-4).astype(float)
    ends = np.maximum(boxes[:, 2:, None], starts + 1e-4)
    lengths = (np.minimum(ends, edges[1:]) - np.maximum(starts, edges[:-1])).clip(0)
    across, down = (lengths / lengths.sum(axis=-1, keepdims=True)).swapaxes(0, 1)
    return np.einsum("br,rc,bc->b", down, mask.reshape(grid, grid), across)


@dataclasses.dataclass(frozen=True)
class Pretraining:
    """A page without `image_codes`, or an `image_rate` of 0, has masked text alone."""

    kind: str = "layoutlmv3_pretrain"
    text_rate: float = 0.3
    mean_span: float = 3.0
    image_rate: float = 75 / 196
    prompt: ClassVar[str] = ""
    is_for_an_encoder: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not (
            0 < self.text_rate <= MOST_HIDDEN and 0 <= self.image_rate < 1 and self.mean_span > 0
        ):
            raise UdopError(
                f"{self} must hide up to a third of the text, and less than all the image"
            )

    def __call__(
        self,
        document: Document,
        vocabulary: EncoderVocabulary,
        lengths: Lengths,
        rng: np.random.Generator,
    ) -> Iterator[Example]:
        for own in Inputs(document, vocabulary, lengths).after(overlap=0):
            example = self._with_hidden_text(own, vocabulary, rng)
            if self.image_rate:
                codes = document.pages[own.window.page].image_codes if lengths.patches else None
                example = self._with_masked_image(example, codes, rng)
            yield example

    def _with_hidden_text(
        self, own: Input, vocabulary: EncoderVocabulary, rng: np.random.Generator
    ) -> Example:
        example = own.example()
        spans = poisson_spans(len(own.owners), self.text_rate, self.mean_span, rng)
        is_hidden = own.aligned(spans) > 0
        draws = rng.random(len(is_hidden))
        others = rng.integers(len(vocabulary), size=len(is_hidden))
        others = np.where(np.isin(others, list(vocabulary.controls)), example.inputs, others)
        shown = np.select(
            [is_hidden & (draws < _MASKED_SHARE), is_hidden & (draws > 1 - _RANDOM_SHARE)],
            [vocabulary.special("mask"), others],
            example.inputs,
        )
        hidden = np.where(is_hidden, example.inputs, IGNORED)
        return dataclasses.replace(example, inputs=shown.astype(np.int32), hidden_tokens=hidden)

    def _with_masked_image(
        self, example: Example, codes: Int[np.ndarray, " patches"] | None, rng: np.random.Generator
    ) -> Example:
        """An alignment is 1 where the token's segment is masked in the image, and 0 where not."""
        if codes is None or example.image is None:
            return dataclasses.replace(example, alignments=np.full_like(example.inputs, IGNORED))
        mask = block_mask(math.isqrt(len(codes)), round(self.image_rate * len(codes)), rng)
        is_scored = (example.owners >= 0) & (example.hidden_tokens == IGNORED)
        is_unaligned = masked_shares(example.boxes, mask) > _UNALIGNED_ABOVE
        return dataclasses.replace(
            example,
            masked_patches=mask,
            image_codes=np.where(mask, codes.astype(np.int32), IGNORED),
            alignments=np.where(is_scored, is_unaligned, IGNORED).astype(np.int32),
        )


MASKED_TEXT = Pretraining("layoutlmv3_masked_language", image_rate=0)
