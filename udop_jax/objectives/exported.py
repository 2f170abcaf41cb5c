"""For a server that runs an exported model in PyTorch: all but the network, and without JAX."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.documents.images import square_pixels
from udop_jax.errors import reading
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.copying import Found
from udop_jax.objectives.example import Decoded, Example, Lengths, Question
from udop_jax.objectives.extraction import Extracted, Extraction
from udop_jax.objectives.record import TaskRecord, chosen_task
from udop_jax.text.vocabulary import Vocabulary

Generate = Callable[[dict[str, np.ndarray], int], tuple[Any, Any]]
"""From transformers' inputs for one window and the most tokens, to tokens and log-probabilities."""


class Exported:
    """Has `Predictor`'s methods of the same names, for one document at a time."""

    def __init__(self, folder: str | os.PathLike[str], generate: Generate) -> None:
        with reading(folder, "a model that udop exported"):
            manifest = json.loads(Path(folder, "config.json").read_bytes())["udop_jax"]
            self._processor = json.loads(Path(folder, "preprocessor_config.json").read_bytes())
            self._tasks = {name: TaskRecord.from_json(t) for name, t in manifest["tasks"].items()}
            self._lengths, self._image_size = Lengths(**manifest["lengths"]), manifest["image_size"]
        self._vocabulary = Vocabulary.from_file(Path(folder, "spiece.model"))
        self._generate = generate

    def extract(self, document: Document, *, task: str | None = None) -> Extracted:
        record = chosen_task(self._tasks, Extraction.kind, task)
        return self._answer(Extraction(record.fields, record.prompt), document)

    def ask(self, document: Document, question: str, *, task: str | None = None) -> Found | None:
        prompt = chosen_task(self._tasks, Answering.kind, task).prompt
        return self._answer(Answering(prompt=prompt, subject=question), document)[0]

    def _answer(self, question: Question[Any], document: Document) -> Any:
        results = [
            (
                query,
                Decoded(*map(np.asarray, self._generate(self._inputs(query), len(query.targets)))),
            )
            for query in question.queries(document, self._vocabulary, self._lengths)
        ]
        return question.answer(document, self._vocabulary, results)

    def _inputs(self, query: Example) -> dict[str, np.ndarray]:
        ids = query.inputs.astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "bbox": query.boxes}
        if self._image_size and query.image is not None:
            pixels = square_pixels(query.image, self._image_size) / 255
            pixels = (pixels - self._processor["image_mean"]) / self._processor["image_std"]
            inputs["pixel_values"] = pixels.transpose(2, 0, 1).astype(np.float32)
        return {name: array[None] for name, array in inputs.items()}
