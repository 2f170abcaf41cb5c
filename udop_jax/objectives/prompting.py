"""What the paper's supervised families share: a prompt and a subject, put to every window.

    Question Answering on DocVQA. When is it due? </s> words </s>

A window that lacks the answer has an empty target.
"""

import abc
import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.question import FREE, Choices, Decoded, by_subject
from udop_jax.objectives.record import TaskRecord
from udop_jax.objectives.windows import Window, Windows
from udop_jax.text.vocabulary import Vocabulary

Replies = Sequence[tuple[Window, Decoded]]
"""What a model said of one subject, in each window."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prompting[Answer](abc.ABC):
    """Its answer to a document is a list, with an item for each subject.

    Attributes:
        subject: Such as a question. None stands for all that the document is labelled with.
        empty_windows: Of a long document, training takes this many windows without the answer for
            each that has it, or it would teach little but silence. None takes them all.
    """

    prompt: str
    subject: str | None = None
    empty_windows: int | None = 4
    kind: ClassVar[str]
    longest_answer: ClassVar[int | None] = None

    @abc.abstractmethod
    def labelled_subjects(self, document: Document) -> list[str]: ...

    @abc.abstractmethod
    def targets(
        self, document: Document, number: int, windows: Sequence[Window], vocabulary: Vocabulary
    ) -> Sequence[Sequence[int]] | None:
        """Of the labelled subject of this number, for each window. None if it is not known."""

    @abc.abstractmethod
    def read(self, subject: str, replies: Replies, vocabulary: Vocabulary) -> Answer: ...

    @abc.abstractmethod
    def compare(self, document: Document, answer: list[Answer]) -> tuple[Any, Any]: ...

    def choices(self, vocabulary: Vocabulary) -> Choices | None:
        return None

    def as_taught(self, record: TaskRecord) -> Self:
        own = {field.name for field in dataclasses.fields(self)}
        return dataclasses.replace(self, **{k: v for k, v in vars(record).items() if k in own})

    def subjects(self, document: Document) -> list[str]:
        return self.labelled_subjects(document) if self.subject is None else [self.subject]

    def _prompt(self, subject: str, vocabulary: Vocabulary) -> list[int]:
        own = vocabulary.encode_words([subject])[0] if subject else []
        return vocabulary.encode(self.prompt) + own

    def __call__(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths, rng: np.random.Generator
    ) -> Iterator[Example]:
        """A subject whose answer is too long is left out, not taught in part or as absent."""
        cutter, room = Windows(document, vocabulary, lengths), self._room(lengths)
        for number, subject in enumerate(self.labelled_subjects(document)):
            prompt = self._prompt(subject, vocabulary)
            windows = cutter.after(prompt)
            targets = self.targets(document, number, windows, vocabulary) or []
            if max(map(len, targets), default=0) > room:
                _warn_once(self.kind, room)
                continue
            for place in self.taught_windows(list(map(bool, targets)), rng):
                example = windows[place].example(prompt, targets[place])
                yield dataclasses.replace(example, subject=number)

    def taught_windows(self, has_answer: Sequence[bool], rng: np.random.Generator) -> list[int]:
        full, empty = np.flatnonzero(has_answer), np.flatnonzero(np.logical_not(has_answer))
        if self.empty_windows is not None:
            empty = rng.permutation(empty)[: self.empty_windows * max(len(full), 1)]
        return sorted([*full.tolist(), *empty.tolist()])

    def _room(self, lengths: Lengths) -> int:
        return min(self.longest_answer or lengths.targets, lengths.targets - 1)

    def queries(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths
    ) -> list[Example]:
        cutter = Windows(document, vocabulary, lengths)
        free = [FREE] * self._room(lengths)
        return [
            dataclasses.replace(window.example(prompt, free), subject=number)
            for number, subject in enumerate(self.subjects(document))
            for prompt in [self._prompt(subject, vocabulary)]
            for window in cutter.after(prompt)
        ]

    def answer(
        self, document: Document, vocabulary: Vocabulary, results: Sequence[tuple[Example, Decoded]]
    ) -> list[Answer]:
        return [
            self.read(
                subject,
                [(Window(document, query.page, query.words), decoded) for query, decoded in own],
                vocabulary,
            )
            for subject, own in zip(self.subjects(document), by_subject(results), strict=True)
        ]


@functools.cache
def _warn_once(kind: str, room: int) -> None:
    logging.getLogger(__name__).warning(
        "Warning: some answers of %s have over %d tokens, and are left out.", kind, room
    )
