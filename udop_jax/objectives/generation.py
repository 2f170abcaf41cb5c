"""Free text in answer to any prompt."""

import dataclasses
from collections.abc import Sequence

from udop_jax.documents.document import Document
from udop_jax.errors import UdopError
from udop_jax.objectives.example import MAX_LENGTH, Example, Lengths
from udop_jax.objectives.question import FREE, Decoded
from udop_jax.objectives.windows import page_examples
from udop_jax.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class Generation:
    """Puts the prompt to every window. The most confident answer that is not empty wins."""

    prompt: str
    max_tokens: int

    def __post_init__(self) -> None:
        if not 1 <= self.max_tokens <= MAX_LENGTH:
            raise UdopError(f"max_tokens must be from 1 to {MAX_LENGTH:,}, not {self.max_tokens}")

    def queries(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths
    ) -> list[Example]:
        free = [FREE] * self.max_tokens
        return page_examples(document, vocabulary, lengths, self.prompt, lambda *_: free)

    def choices(self, vocabulary: Vocabulary) -> None:
        return None

    def answer(
        self,
        document: Document,
        vocabulary: Vocabulary,
        results: Sequence[tuple[Example, Decoded]],
    ) -> str:
        by_confidence = sorted(
            (decoded for _, decoded in results), key=lambda d: -d.log_probabilities.mean()
        )
        return next(filter(None, (vocabulary.decode(d.tokens) for d in by_confidence)), "")
