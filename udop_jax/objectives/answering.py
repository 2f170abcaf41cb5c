"""Question answering. The answer is usually text on a page, but may be a count, or a yes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from udop_jax.documents.document import Document
from udop_jax.fields.field import Field
from udop_jax.objectives.copying import Found, likeliest_windows, said
from udop_jax.objectives.prompting import Prompting, Replies
from udop_jax.objectives.windows import Window
from udop_jax.text.vocabulary import Vocabulary

_ANSWER = Field("answer")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answering(Prompting[Found | None]):
    prompt: str = "Question Answering."
    kind: ClassVar[str] = "questions"
    longest_answer: ClassVar[int] = 127

    def labelled_subjects(self, document: Document) -> list[str]:
        return [query.question for query in document.labels.queries]

    def targets(
        self, document: Document, number: int, windows: Sequence[Window], vocabulary: Vocabulary
    ) -> list[list[int]] | None:
        """An answer that is printed nowhere is taught in one window, and never as absent."""
        query = document.labels.queries[number]
        if query.answers is None:
            return None
        targets: list[list[int]] = [[] for _ in windows]
        if query.answers:
            texts = [_printed(query.answers, window) for window in windows]
            clue = f"{query.question} {query.answers[0]}"
            for place in likeliest_windows(clue, windows, list(map(bool, texts))):
                targets[place] = vocabulary.encode_words([texts[place] or query.answers[0]])[0]
        return targets

    def read(self, subject: str, replies: Replies, vocabulary: Vocabulary) -> Found | None:
        """The most confident answer that is not empty."""
        answers = (
            said(_ANSWER, decoded.tokens.tolist(), window, vocabulary, decoded.probability)
            for window, decoded in replies
        )
        return max(filter(None, answers), key=lambda own: own.confidence, default=None)

    def compare(self, document: Document, answer: list[Found | None]) -> tuple[Any, Any]:
        return list(document.labels.queries), [own and own.plain for own in answer]


def _printed(answers: Sequence[str], window: Window) -> str | None:
    """In the page's own letter case, which is easier to learn. OCR's errors are not taught."""
    for answer in answers:
        for span in window.text.matches(answer):
            printed = window.text.printed(span)
            return printed if printed.lower() == answer.lower() else answer
    return next((answer for answer in answers if window.text.nearest(answer)), None)
