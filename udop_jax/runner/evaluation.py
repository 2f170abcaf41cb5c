"""A Task's loss, predictions and metrics for a given model."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.documents.images import square
from udop_jax.inference.engine import Engine
from udop_jax.objectives.example import FREE, Example, ScoredQuestion
from udop_jax.runner import registry
from udop_jax.runner.registry import HasDocuments, Task
from udop_jax.text.vocabulary import EOS


@dataclasses.dataclass(frozen=True)
class Prediction:
    """`target` and `prediction` go to the metrics, and `details` only into files."""

    target: Any
    prediction: Any
    details: dict[str, Any]
    document: Document | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    engine: Engine
    task: Task
    split: str
    beams: int
    use_cached: bool

    def loss(self, most_examples: int | None = None) -> float:
        """Cross-entropy per target token, or the mean squared error of masked pixels."""
        total, count = 0.0, 0
        for chunk in self._examples(most_examples):
            if registry.needs_images(self.task):
                losses = np.concatenate([drawn.errors for drawn in self.engine.draw(chunk)])
            else:
                losses = -np.concatenate(self.engine.score(chunk))
            total, count = total + float(losses.sum()), count + len(losses)
        return total / count

    def predictions(self, most: int | None = None) -> Iterator[Prediction]:
        """One for each document if the objective answers whole ones, or else for each example."""
        task = self.task
        if isinstance(task, HasDocuments) and isinstance(task.objective, ScoredQuestion):
            return self._by_document(
                itertools.islice(task.documents(self.split), most), task.objective
            )
        return self._drawings(most) if registry.needs_images(task) else self._by_example(most)

    def metrics(self, predictions: Iterator[Prediction]) -> dict[str, float]:
        pairs = [(each.target, each.prediction) for each in predictions]
        targets, predicted = [target for target, _ in pairs], [own for _, own in pairs]
        values = {
            name: getattr(value, "value", value)  # SeqIO's `Scalar` wraps a number.
            for metric in self.task.predict_metric_fns
            for name, value in metric(targets, predicted).items()
        }
        return {name: float(v) for name, v in values.items() if isinstance(v, numbers.Real)}

    def _by_document(
        self, documents: Iterator[Document], question: ScoredQuestion
    ) -> Iterator[Prediction]:
        manifest, name = self.engine.model.manifest, self.task.name
        record = manifest.task(question.kind, name if name in manifest.tasks else None)
        question = question.as_taught(record)
        for document, answer in self.engine.answers(question, documents, self.beams):
            details = {"document": document.name, "answer": answer}
            yield Prediction(*question.compare(document, answer), details, document)

    def _by_example(self, most: int | None) -> Iterator[Prediction]:
        model = self.engine.model
        free = np.full(model.manifest.lengths.targets, FREE, np.int32)
        for chunk in self._examples(most):
            queries = [dataclasses.replace(example, targets=free) for example in chunk]
            decoded = self.engine.decode(queries, None, self.beams)
            for example, own in zip(chunk, decoded, strict=True):
                target, prediction = (
                    self.task.postprocess_fn(
                        model.vocabulary.decode(tokens), example=vars(example), is_target=is_target
                    )
                    for tokens, is_target in ((example.targets, True), (own.tokens, False))
                )
                shown = model.vocabulary.decode(example.inputs[example.inputs != EOS])
                yield Prediction(target, prediction, {"inputs": shown})

    def _drawings(self, most: int | None) -> Iterator[Prediction]:
        for chunk in self._examples(most):
            for example, drawn in zip(chunk, self.engine.draw(chunk), strict=True):
                target = square(example.image or b"", drawn.image.width)
                yield Prediction(target, drawn.image, {"error": float(drawn.errors.mean())})

    def _examples(self, most: int | None = None) -> Iterator[list[Example]]:
        lengths = self.engine.model.manifest.lengths
        remaining = registry.examples(self.task, self.split, lengths, self.use_cached, most)
        while chunk := list(itertools.islice(remaining, self.engine.chunk_size)):
            yield chunk
