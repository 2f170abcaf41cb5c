"""`load`, and the object that it returns."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, overload

import jax
import numpy as np
from numpy.typing import ArrayLike

from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.checkpoints.sources import open_model
from udop_jax.documents.document import Document, Page
from udop_jax.documents.edits import Change, Edit, edited, moved
from udop_jax.errors import UdopError
from udop_jax.inference.engine import Engine
from udop_jax.layers.mode import Mode
from udop_jax.layers.placement import put
from udop_jax.models.protocol import Sharder
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.copying import Found
from udop_jax.objectives.example import Question, page_examples
from udop_jax.objectives.extraction import Extracted, Extraction
from udop_jax.objectives.generation import Generation
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.objectives.redrawing import Redrawing
from udop_jax.objectives.tagging import TaggedWord, Tagging
from udop_jax.text.vocabulary import Vocabulary


class Predictor:
    """The methods that read a document also take a list of them, to run in batches."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def manifest(self) -> Manifest:
        """The model's dimensions, image size and window lengths, and its tasks' prompts."""
        return self._engine.model.manifest

    @property
    def vocabulary(self) -> Vocabulary:
        return self._engine.model.vocabulary

    @overload
    def generate(
        self, document: Document, prompt: str, max_tokens: int = ..., *, beams: int = ...
    ) -> str: ...
    @overload
    def generate(
        self, document: Sequence[Document], prompt: str, max_tokens: int = ..., *, beams: int = ...
    ) -> list[str]: ...
    def generate(self, document: Any, prompt: str, max_tokens: int = 64, *, beams: int = 1) -> Any:
        """The model's answer, with sentinel and location tokens spelt out.

        Of a long document's windows, the one with the most confident answer wins.
        """
        return self._answer(Generation(prompt, max_tokens), document, beams)

    @overload
    def tag(
        self, document: Document, *, task: str | None = ..., beams: int = ...
    ) -> list[TaggedWord]: ...
    @overload
    def tag(
        self, document: Sequence[Document], *, task: str | None = ..., beams: int = ...
    ) -> list[list[TaggedWord]]: ...
    def tag(self, document: Any, *, task: str | None = None, beams: int = 1) -> Any:
        """One BIO tag for every word. `task` is needed if the model learnt several sets of tags."""
        record = self.manifest.task(Tagging.kind, task)
        return self._answer(Tagging(record.labels, record.prompt), document, beams)

    @overload
    def extract(
        self, document: Document, *, task: str | None = ..., beams: int = ...
    ) -> Extracted: ...
    @overload
    def extract(
        self, document: Sequence[Document], *, task: str | None = ..., beams: int = ...
    ) -> list[Extracted]: ...
    def extract(self, document: Any, *, task: str | None = None, beams: int = 1) -> Any:
        """Each field that the model learnt: what was `Found`, None, or a list of records."""
        record = self.manifest.task(Extraction.kind, task)
        return self._answer(Extraction(record.fields, record.prompt), document, beams)

    @overload
    def ask(
        self, document: Document, question: str, *, task: str | None = ..., beams: int = ...
    ) -> Found | None: ...
    @overload
    def ask(
        self,
        document: Sequence[Document],
        question: str,
        *,
        task: str | None = ...,
        beams: int = ...,
    ) -> list[Found | None]: ...
    def ask(self, document: Any, question: str, *, task: str | None = None, beams: int = 1) -> Any:
        """The answer is text on one of the pages, or None."""
        if not (isinstance(question, str) and question.strip()):
            raise UdopError("a question must be a string that is not empty")
        answering = Answering(self.manifest.task(Answering.kind, task).prompt, question)
        answers = [own for (own,) in self._answer(answering, _listed(document), beams)]
        return answers[0] if isinstance(document, Document) else answers

    @overload
    def score(self, document: Document, prompt: str, target: str) -> np.ndarray: ...
    @overload
    def score(self, document: Sequence[Document], prompt: str, target: str) -> list[np.ndarray]: ...
    def score(self, document: Any, prompt: str, target: str) -> Any:
        """The log-probability of each token of the target, EOS included.

        Of a long document's windows, the one in which the target is likeliest counts.
        """
        targets = self.vocabulary.encode(target)
        windows = [
            page_examples(each, self.vocabulary, self.manifest.lengths, prompt, lambda *_: targets)
            for each in _listed(document)
        ]
        scores = iter(self._engine.score([window for own in windows for window in own]))
        best = [max((next(scores) for _ in own), key=np.sum) for own in windows]
        return best[0] if isinstance(document, Document) else best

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
        queries = redrawing.queries(self.vocabulary, manifest.lengths)
        images = [drawn.image for drawn in self._engine.draw(queries)]
        pages = list(document.pages)
        pages[page - 1] = redrawing.answer(list(zip(queries, images, strict=True)))
        return Document(tuple(pages), document.name)

    def _answer(self, question: Question[Any], document: Any, beams: int) -> Any:
        answers = [answer for _, answer in self._engine.answers(question, _listed(document), beams)]
        return answers[0] if isinstance(document, Document) else answers


def _page(document: Document, number: int) -> Page:
    if not isinstance(document, Document):
        raise UdopError("expected one Document; see udop_jax.read")
    if number not in range(1, len(document.pages) + 1):
        raise UdopError(f"no page {number}: the document has {len(document.pages)}, from page 1")
    return document.pages[number - 1]


def _listed(document: Any) -> list[Document]:
    documents = list(document) if isinstance(document, list | tuple) else [document]
    if not all(isinstance(each, Document) for each in documents):
        raise UdopError("expected a Document or a list; see udop_jax.read and Document(pages)")
    return documents


def open_engine(
    source: str,
    mode: Mode,
    image_size: int | None,
    lengths: Mapping[Any, int],
    sharder: Sharder | None = None,
) -> Engine:
    """The sizes are those of `Manifest.resized`. A mode that has a mesh needs a `sharder`."""
    model = open_model(source, sharder)
    if "horizontal_bias" not in model.weights["encoder"]:
        raise UdopError(
            f"{source}: T5 knows nothing of pages; fine-tune it with `udop train` first"
        )
    manifest = model.manifest.resized(image_size, lengths)
    own = model.weights
    weights = put(own, sharder(own)) if sharder else jax.device_put(own)
    return Engine(Model(manifest, model.vocabulary, weights), mode)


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
