"""`load`, and the object that it returns."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Protocol, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from udop_jax.checkpoints.model import Manifest
from udop_jax.documents.document import Document, Page
from udop_jax.documents.edits import Change, Edit, edited, moved
from udop_jax.errors import UdopError
from udop_jax.inference.engine import Engine, open_engine
from udop_jax.layers.mode import Mode
from udop_jax.models.architectures import model_type
from udop_jax.models.udop.config import UdopConfig
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.choosing import Chosen, Classification, Inference
from udop_jax.objectives.copying import Found
from udop_jax.objectives.extraction import Extracted, Extraction
from udop_jax.objectives.generation import Generation
from udop_jax.objectives.key_values import KeyValues, Value
from udop_jax.objectives.layout_analysis import FoundRegion, LayoutAnalysis
from udop_jax.objectives.prompting import Prompting
from udop_jax.objectives.question import Question
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.objectives.redrawing import Redrawing
from udop_jax.objectives.tagging import TaggedWord, Tagging
from udop_jax.objectives.text_lookup import FoundText, TextLookup
from udop_jax.objectives.windows import page_examples
from udop_jax.text.encoder_vocabulary import AnyVocabulary
from udop_jax.text.vocabulary import Vocabulary

_log = logging.getLogger(__name__)


class _OneOrMany[**P, T](Protocol):
    @overload
    def __call__(self, document: Document, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def __call__(
        self, document: Sequence[Document], *args: P.args, **kwargs: P.kwargs
    ) -> list[T]: ...


def _for_one_or_many[**P, T](
    method: Callable[Concatenate[Any, list[Document], P], list[T]],
) -> _OneOrMany[P, T]:
    """Lets a method on a list of documents take one alone, and give its one answer."""

    @functools.wraps(method)
    def call(self: Any, document: Any, *args: P.args, **kwargs: P.kwargs) -> Any:
        documents = list(document) if isinstance(document, list | tuple) else [document]
        if not all(isinstance(each, Document) for each in documents):
            raise UdopError("expected a Document or a list; see udop_jax.read and Document(pages)")
        answers = method(self, documents, *args, **kwargs)
        return answers[0] if isinstance(document, Document) else answers

    return cast(_OneOrMany[P, T], call)


class Predictor:
    """The methods that read a document also take a list of them, to run in batches."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def manifest(self) -> Manifest:
        """The model's dimensions, image size and window lengths, and its tasks' prompts."""
        return self._engine.model.manifest

    @property
    def vocabulary(self) -> AnyVocabulary:
        return self._engine.model.vocabulary

    @_for_one_or_many
    def generate(
        self, document: list[Document], prompt: str, max_tokens: int = 64, *, beams: int = 1
    ) -> list[str]:
        """The model's answer, with sentinel and location tokens spelt out.

        Of a long document's windows, the one with the most confident answer wins.
        """
        self._decoders_vocabulary()
        return self._answers(Generation(prompt, max_tokens), document, beams)

    @_for_one_or_many
    def tag(
        self, document: list[Document], *, task: str | None = None, beams: int = 1
    ) -> list[list[TaggedWord]]:
        """One BIO tag for every word. `task` is needed if the model learnt several of a kind."""
        record = self.manifest.task(Tagging.kind, task)
        return self._answers(Tagging(record.labels, record.prompt), document, beams)

    @_for_one_or_many
    def extract(
        self, document: list[Document], *, task: str | None = None, beams: int = 1
    ) -> list[Extracted]:
        """Each field that the model learnt: what was `Found`, None, or a list of records."""
        record = self.manifest.task(Extraction.kind, task)
        return self._answers(Extraction(record.fields, record.prompt), document, beams)

    @_for_one_or_many
    def ask(
        self, document: list[Document], question: str, *, task: str | None = None, beams: int = 1
    ) -> list[Found | None]:
        """None if the model finds no answer. One that is not printed has no box."""
        answering = Answering(subject=_text(question, "a question"))
        return self._one_each(self._taught(answering, task), document, beams)

    @_for_one_or_many
    def classify(
        self, document: list[Document], *, task: str | None = None, beams: int = 1
    ) -> list[Chosen]:
        """One of the classes that the model learnt."""
        return self._one_each(self._taught(Classification(labels=()), task), document, beams)

    @_for_one_or_many
    def verify(
        self, document: list[Document], statement: str, *, task: str | None = None, beams: int = 1
    ) -> list[Chosen]:
        """The label is "Entailment" if the document bears it out, or else "Not Entailment"."""
        inference = Inference(subject=_text(statement, "a statement"))
        return self._one_each(self._taught(inference, task), document, beams)

    @_for_one_or_many
    def locate(
        self, document: list[Document], name: str, *, task: str | None = None, beams: int = 1
    ) -> list[list[FoundRegion]]:
        """The regions of one kind that the model learnt, such as "table", from the top down."""
        analysis = self._taught(LayoutAnalysis(labels=()), task)
        return self._one_each(analysis.asking(_text(name, "a name")), document, beams)

    @_for_one_or_many
    def values(
        self, document: list[Document], key: str, *, task: str | None = None, beams: int = 1
    ) -> list[list[Value]]:
        """Those of one key that the model learnt: each what was `Found`, or a record."""
        keys = self._taught(KeyValues(fields=()), task)
        return self._one_each(keys.asking(_text(key, "a key")), document, beams)

    @_for_one_or_many
    def find(
        self, document: list[Document], text: str, *, task: str | None = None, beams: int = 1
    ) -> list[FoundText | None]:
        """The label of a few words of the document, and their boxes."""
        lookup = TextLookup(labels=(), subject=_text(text, "a text"))
        return self._one_each(self._taught(lookup, task), document, beams)

    @_for_one_or_many
    def score(self, document: list[Document], prompt: str, target: str) -> list[np.ndarray]:
        """The log-probability of each token of the target, EOS included.

        Of a long document's windows, the one in which the target is likeliest counts.
        """
        vocabulary = self._decoders_vocabulary()
        targets = vocabulary.encode(target)
        windows = [
            page_examples(each, vocabulary, self.manifest.lengths, prompt, lambda *_: targets)
            for each in document
        ]
        scores = iter(self._engine.score([window for own in windows for window in own]))
        return [max((next(scores) for _ in own), key=np.sum) for own in windows]

    def edit(self, document: Document, edits: Edit | Sequence[Edit], *, page: int = 1) -> Document:
        """Replaces, adds or removes text. No pixel outside the edits' regions changes.

        Returns the document with that page's new words and image. Pages count from 1.
        """
        own: Any = edits if isinstance(edits, list | tuple) else [edits]
        return self._redraw(document, page, edited(_page(document, page), own), None)

    def rearrange(
        self, document: Document, boxes: ArrayLike, *, keep: float | None = None, page: int = 1
    ) -> Document:
        """Moves the page's words to `boxes`, which has one for each word.

        Only the places that a word leaves or takes are drawn anew. With `keep`, the whole page is,
        but for that share of its patches.
        """
        return self._redraw(document, page, moved(_page(document, page), boxes), keep)

    def _redraw(
        self, document: Document, page: int, change: Change, keep: float | None
    ) -> Document:
        manifest = self.manifest
        tasks = [task for task in manifest.tasks.values() if task.kind == ImageReconstruction.kind]
        if not (tasks and manifest.image_size):
            raise UdopError("this model cannot draw: it was not trained for image_reconstruction")
        redrawing = Redrawing(change, tasks[0].prompt, manifest.image_size, keep)
        queries = redrawing.queries(self._decoders_vocabulary(), manifest.lengths)
        images = [drawn.image for drawn in self._engine.draw(queries)]
        pages = list(document.pages)
        pages[page - 1] = redrawing.answer(list(zip(queries, images, strict=True)))
        return Document(tuple(pages), document.name)

    def _decoders_vocabulary(self) -> Vocabulary:
        if not isinstance(config := self.manifest.architecture, UdopConfig):
            raise UdopError(f"this {model_type(config)} model has no decoder, so it writes no text")
        return self._engine.model.vocabulary

    def _taught[Family: Prompting[Any]](self, family: Family, task: str | None) -> Family:
        return family.as_taught(self.manifest.task(family.kind, task))

    def _answers[T](self, question: Question[T], documents: list[Document], beams: int) -> list[T]:
        for document in documents:
            words = [word for page in document.pages for word in page.words]
            foreign = [word for word in words if not word.isascii()]
            if len(self.vocabulary.cannot_spell(foreign)) > len(words) / 2:
                _log.warning(
                    "%s: this model cannot spell most of its words.", document.name or "A document"
                )
        return [answer for _, answer in self._engine.answers(question, documents, beams)]

    def _one_each[T](self, family: Prompting[T], documents: list[Document], beams: int) -> list[T]:
        return [answer for (answer,) in self._answers(family, documents, beams)]


def _text(text: str, what: str) -> str:
    if not (isinstance(text, str) and text.strip()):
        raise UdopError(f"{what} must be a string that is not empty")
    return text


def _page(document: Document, number: int) -> Page:
    if not isinstance(document, Document):
        raise UdopError("expected one Document; see udop_jax.read")
    if number not in range(1, len(document.pages) + 1):
        raise UdopError(f"no page {number}: the document has {len(document.pages)}, from page 1")
    return document.pages[number - 1]


def load(
    source: str | os.PathLike[str],
    *,
    dtype: str = "auto",
    image_size: int | None = None,
    input_length: int | None = None,
) -> Predictor:
    """Opens a model folder, a run's MODEL_DIR, a Hugging Face folder or a hub name.

    Args:
        source: From a MODEL_DIR comes the best checkpoint if the run kept one, or else the last.
        dtype: "float32" gives full precision; "auto" takes "bfloat16" wherever that is faster.
        image_size: The side of the square that pages are stretched to; by default as trained.
        input_length: The most tokens in one window; by default as trained.
    """
    lengths = {} if input_length is None else {"inputs": input_length}
    return Predictor(open_engine(os.fspath(source), Mode(dtype), image_size, lengths))
