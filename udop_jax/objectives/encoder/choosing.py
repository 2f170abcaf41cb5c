"""Classification, and inference, from the first token's state."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.objectives.choosing import Chosen, Classification
from udop_jax.objectives.encoder.inputs import Inputs, Reply, probabilities
from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.question import by_subject
from udop_jax.text.encoder_vocabulary import EncoderVocabulary


@dataclasses.dataclass(frozen=True)
class HeadClassification:
    """Every window is taught the document's label, and their probabilities are averaged."""

    family: Classification
    is_for_an_encoder: ClassVar[bool] = True

    def __call__(
        self, document: Document, vocabulary: EncoderVocabulary, lengths: Lengths, _: object
    ) -> Iterator[Example]:
        inputs = Inputs(document, vocabulary, lengths)
        for number, subject in enumerate(self.family.labelled_subjects(document)):
            if (label := self.family.known_label(document, number)) is not None:
                category = np.array([self.family.labels.index(label)], np.int32)
                for own in inputs.after(subject):
                    yield own.example(category=category, subject=number)

    def queries(
        self, document: Document, vocabulary: EncoderVocabulary, lengths: Lengths
    ) -> list[Example]:
        inputs = Inputs(document, vocabulary, lengths)
        return [
            own.example(category=np.zeros(1, np.int32), subject=number)
            for number, subject in enumerate(self.family.subjects(document))
            for own in inputs.after(subject)
        ]

    def answer(
        self, document: Document, _: object, results: Sequence[tuple[Example, Reply]]
    ) -> list[Chosen]:
        means = (
            np.mean([probabilities(r)[0] for _, r in own], axis=0) for own in by_subject(results)
        )
        return [Chosen(self.family.labels[own.argmax()], float(own.max())) for own in means]
