"""Classification and natural language inference, whose answers can only be one of their labels."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

from udop_jax.documents.document import Document
from udop_jax.errors import UdopError, unknown
from udop_jax.objectives.prompting import Prompting, Replies
from udop_jax.objectives.question import Choices
from udop_jax.objectives.windows import Window
from udop_jax.text.vocabulary import EOS, Vocabulary

ENTAILMENT, NOT_ENTAILMENT = "Entailment", "Not Entailment"


@dataclasses.dataclass(frozen=True)
class Chosen:
    """`confidence` is the model's probability, among the labels alone."""

    label: str
    confidence: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classification(Prompting[Chosen]):
    """Every window is taught the document's label, and they vote with their confidences."""

    labels: tuple[str, ...]
    prompt: str = "Document Classification."
    kind: ClassVar[str] = "classification"
    longest_answer: ClassVar[int] = 63

    def labelled_subjects(self, document: Document) -> list[str]:
        return [""]

    def true_labels(self, document: Document) -> list[str | None]:
        return [document.labels.category]

    def known_label(self, document: Document, number: int) -> str | None:
        label = self.true_labels(document)[number]
        if label is not None and label not in self.labels:
            raise unknown(f"label of {document.name}:", label, self.labels)
        return label

    def _spellings(self, vocabulary: Vocabulary) -> dict[tuple[int, ...], str]:
        spellings: dict[tuple[int, ...], str] = {}
        for label, tokens in zip(self.labels, vocabulary.encode_words(self.labels), strict=True):
            if (other := spellings.setdefault((*tokens, EOS), label)) != label:
                raise UdopError(
                    f"the vocabulary spells the labels '{other}' and '{label}' alike; "
                    "give --gin.VOCABULARY=extended"
                )
        return spellings

    def choices(self, vocabulary: Vocabulary) -> Choices:
        return Choices.of_sequences(list(self._spellings(vocabulary)))

    def targets(
        self, document: Document, number: int, windows: Sequence[Window], vocabulary: Vocabulary
    ) -> list[list[int]] | None:
        label = self.known_label(document, number)
        return None if label is None else vocabulary.encode_words([label]) * len(windows)

    def read(self, subject: str, replies: Replies, vocabulary: Vocabulary) -> Chosen:
        labels, votes = self._spellings(vocabulary), collections.defaultdict[str, float](float)
        for _, decoded in replies:
            if (label := labels.get(tuple(decoded.tokens.tolist()))) is None:
                raise UdopError("a label is longer than the model's targets, or than 63 tokens")
            votes[label] += decoded.probability / len(replies)
        return Chosen(*max(votes.items(), key=lambda vote: vote[1]))

    def compare(self, document: Document, answer: list[Chosen]) -> tuple[list[object], list[str]]:
        return list(self.true_labels(document)), [own.label for own in answer]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inference(Classification):
    """Whether the document bears a statement out."""

    labels: tuple[str, ...] = (ENTAILMENT, NOT_ENTAILMENT)
    prompt: str = "Document Natural Language Inference."
    kind: ClassVar[str] = "inference"

    def labelled_subjects(self, document: Document) -> list[str]:
        return [claim.text for claim in document.labels.claims]

    def true_labels(self, document: Document) -> list[str | None]:
        return [ENTAILMENT if claim.holds else NOT_ENTAILMENT for claim in document.labels.claims]
