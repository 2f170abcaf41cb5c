"""The way back: what a model is asked about a document, and what it replies."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from jaxtyping import Float, Int32

from udop_jax.documents.document import Document
from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.record import TaskRecord
from udop_jax.text.vocabulary import Vocabulary

FREE = -1
"""In the target of an example to be decoded: a place that the model fills. The rest is forced."""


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


@runtime_checkable
class Question[Answer](Protocol):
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
    ) -> Answer: ...


@runtime_checkable
class ScoredQuestion(Question[Any], Protocol):
    """An objective whose answers to whole documents are scored against their annotations."""

    kind: ClassVar[str]

    def as_taught(self, record: TaskRecord) -> Self:
        """With the prompt, labels or fields that a model learnt, not the dataset's own."""

    def compare(self, document: Document, answer: Any) -> tuple[Any, Any]:
        """The target and the prediction, in the form that the Task's metrics take."""


def open_ended(query: Example) -> Example:
    """With its last place free too, so that a reply that is cut off has no EOS."""
    return dataclasses.replace(query, targets=np.full_like(query.targets, FREE))


def by_subject[Result](
    results: Iterable[tuple[Example, Result]],
) -> list[list[tuple[Example, Result]]]:
    """The windows' results for each of the questions or keys that were put to one document."""
    return [list(own) for _, own in itertools.groupby(results, lambda result: result[0].subject)]
