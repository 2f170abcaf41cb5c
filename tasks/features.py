"""The features that all Tasks share, so that any of them can be mixed."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from udop_jax.documents import synthetic
from udop_jax.objectives.example import EMPTY_ARRAYS
from udop_jax.tensorflow_bridge import call_numpy
from udop_jax.text.encoder_vocabulary import AnyVocabulary
from udop_jax.text.hugging_face import load_vocabulary
from udop_jax.text.vocabulary import EOS, Vocabulary


@functools.cache
def _offline_vocabulary() -> Vocabulary:
    pages = (synthetic.page(seed).pages[0] for seed in range(200))
    return Vocabulary.train((" ".join(page.words) for page in pages), 1000)


class TaskVocabulary(seqio.Vocabulary):
    """Tasks are registered before a run knows its model, so the vocabulary is filled in later."""

    _chosen: AnyVocabulary | None = None

    def use(self, vocabulary: AnyVocabulary) -> None:
        self._chosen = vocabulary

    def __reduce__(self) -> tuple[Any, ...]:
        """A Task that is sent to another process brings the choice along, without its caches."""
        return _received, (dataclasses.replace(self.current),)

    @property
    def current(self) -> AnyVocabulary:
        return self._chosen or _offline_vocabulary()

    @property
    def eos_id(self) -> int:
        return EOS

    @property
    def unk_id(self) -> int:
        return self.current.unknown

    @property
    def _base_vocab_size(self) -> int:
        return len(self.current)

    def _encode(self, s: str) -> Sequence[int]:
        return self.current.encode(s)

    def _decode(self, ids: Iterable[int]) -> str:
        return self.current.decode(ids)

    def _encode_tf(self, s: tf.Tensor) -> tf.Tensor:
        encode, spec = self.current.encode, tf.TensorSpec([None], tf.int32)
        return call_numpy(lambda text: np.array(encode(text.decode()), np.int32), s, spec)

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        return call_numpy(self.current.decode, ids, tf.TensorSpec([], tf.string))


VOCABULARY = TaskVocabulary()


def _received(vocabulary: AnyVocabulary) -> TaskVocabulary:
    VOCABULARY.use(vocabulary)
    return VOCABULARY


OUTPUT_FEATURES = {
    "inputs": seqio.Feature(VOCABULARY),
    "boxes": seqio.ContinuousFeature(dtype=tf.float32, rank=2),
    "image": seqio.ContinuousFeature(dtype=tf.string, rank=0),
    "targets": seqio.Feature(VOCABULARY),
} | {
    name: seqio.ContinuousFeature(dtype=tf.as_dtype(own.dtype), rank=own.ndim, required=False)
    for name, own in EMPTY_ARRAYS.items()
    if name not in ("inputs", "boxes", "targets")
}
"""An `Example`'s arrays, and its image as a file's bytes. What a Task does not use is empty."""


def use_vocabulary(source: AnyVocabulary | str | os.PathLike[str]) -> None:
    """Sets the vocabulary from now on: that of a SentencePiece file, a model or a hub name.

    The commands do this themselves. Until it is set, Tasks use a small one that needs no download.
    """
    VOCABULARY.use(
        source if isinstance(source, AnyVocabulary) else load_vocabulary(os.fspath(source))
    )
