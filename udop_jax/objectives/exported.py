"""For a server that runs an exported model in PyTorch: all but the network, and without JAX."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.documents.images import square_pixels
from udop_jax.errors import UdopError, reading
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.choosing import Chosen, Classification, Inference
from udop_jax.objectives.copying import Found
from udop_jax.objectives.encoder import adapted
from udop_jax.objectives.encoder.heads import HEADS, Head
from udop_jax.objectives.encoder.inputs import BOX_STEPS
from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.extraction import Extracted, Extraction
from udop_jax.objectives.question import Decoded
from udop_jax.objectives.record import TaskRecord, chosen_task
from udop_jax.objectives.tagging import TaggedWord, Tagging
from udop_jax.text.hugging_face import load_encoder_vocabulary, load_vocabulary


class Exported:
    """Has `Predictor`'s methods of the same names, for one document at a time.

    `run` takes transformers' inputs for one window. For LayoutLMv3 it gives the head's logits. For
    UDOP it also takes the most tokens, and gives tokens and their log-probabilities.
    """

    def __init__(self, folder: str | os.PathLike[str], run: Callable[..., Any]) -> None:
        if Path(folder).is_dir() and not Path(folder, "config.json").exists():
            raise UdopError(f"{folder}: not in transformers' format; `udop convert` makes that")
        with reading(folder, "a model that udop exported"):
            config = json.loads(Path(folder, "config.json").read_bytes())
            manifest = config["udop_jax"]
            self._processor = json.loads(Path(folder, "preprocessor_config.json").read_bytes())
            self._tasks = {name: TaskRecord.from_json(t) for name, t in manifest["tasks"].items()}
            self._lengths, self._image_size = Lengths(**manifest["lengths"]), manifest["image_size"]
            self._is_encoder = manifest["model_type"] == "layoutlmv3"
            self._head = Head.of(manifest["architecture"], self._tasks.values())
            if self._is_encoder and not self._head.is_that_of(config):
                raise UdopError("its head has changed since; `udop convert` it, and then again")
        load = load_encoder_vocabulary if self._is_encoder else load_vocabulary
        self._vocabulary, self._run = load(os.fspath(folder)), run

    def extract(self, document: Document, *, task: str | None = None) -> Extracted:
        return self._answer(Extraction(()), document, task)

    def ask(self, document: Document, question: str, *, task: str | None = None) -> Found | None:
        return self._answer(Answering(subject=question), document, task)[0]

    def tag(self, document: Document, *, task: str | None = None) -> list[TaggedWord]:
        return self._answer(Tagging(()), document, task)

    def classify(self, document: Document, *, task: str | None = None) -> Chosen:
        return self._answer(Classification(labels=()), document, task)[0]

    def verify(self, document: Document, statement: str, *, task: str | None = None) -> Chosen:
        return self._answer(Inference(subject=statement), document, task)[0]

    def _answer(self, untaught: Any, document: Document, task: str | None) -> Any:
        vocabulary, record = self._vocabulary, chosen_task(self._tasks, untaught.kind, task)
        if self._is_encoder and HEADS[record.kind] != self._head.name:
            raise UdopError(
                f"transformers has only this model's first head, not that of {record.kind}"
            )
        question = adapted(untaught.as_taught(record), vocabulary)
        if not self._is_encoder and question.choices(vocabulary):
            raise UdopError(f"UDOP's {record.kind} needs constrained decoding; use udop_jax.load")
        queries = question.queries(document, vocabulary, self._lengths)
        return question.answer(document, vocabulary, [(own, self._reply(own)) for own in queries])

    def _reply(self, query: Example) -> Any:
        if self._is_encoder:
            return np.asarray(self._run(self._inputs(query)))
        return Decoded(*map(np.asarray, self._run(self._inputs(query), len(query.targets))))

    def _inputs(self, query: Example) -> dict[str, np.ndarray]:
        ids = query.inputs.astype(np.int64)
        boxes = (
            np.rint(query.boxes * BOX_STEPS).astype(np.int64) if self._is_encoder else query.boxes
        )
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "bbox": boxes}
        if self._image_size and query.image is not None:
            pixels = square_pixels(query.image, self._image_size) / 255
            pixels = (pixels - self._processor["image_mean"]) / self._processor["image_std"]
            inputs["pixel_values"] = pixels.transpose(2, 0, 1).astype(np.float32)
        return {name: array[None] for name, array in inputs.items()}
