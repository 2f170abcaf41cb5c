"""The objectives for an encoder without a decoder: LayoutLMv3, or a RoBERTa.

A Task states its objective as UDOP takes it. `adapted` gives the encoder's way to the same answer,
so that both are trained, asked and scored through one Task.
"""

from typing import Any

from udop_jax.errors import UdopError
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.choosing import Classification
from udop_jax.objectives.encoder.answering import SpanAnswering
from udop_jax.objectives.encoder.choosing import HeadClassification
from udop_jax.objectives.encoder.tagging import FieldTagging, TokenTagging
from udop_jax.objectives.extraction import Extraction
from udop_jax.objectives.tagging import Tagging
from udop_jax.text.encoder_vocabulary import AnyVocabulary, EncoderVocabulary

_FOR_AN_ENCODER = {
    Tagging: TokenTagging,
    Extraction: FieldTagging,
    Classification: HeadClassification,
    Answering: SpanAnswering,
}


def adapted(objective: Any, vocabulary: AnyVocabulary) -> Any:
    """For the kind of model that the vocabulary is of."""
    is_encoder = isinstance(vocabulary, EncoderVocabulary)
    if getattr(objective, "is_for_an_encoder", False) == is_encoder:
        return objective
    for original, own in _FOR_AN_ENCODER.items():
        if isinstance(objective, original):
            return own(objective)
    kind = getattr(objective, "kind", "free text")
    if is_encoder:
        raise UdopError(
            f"LayoutLMv3 has no head for {kind}; it pretrains on NAME_layoutlmv3_pretrain"
        )
    raise UdopError(f"this model has no head for {kind}")
