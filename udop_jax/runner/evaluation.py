"""A Task's loss, predictions and metrics for a given model."""

import collections
import dataclasses
import itertools
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.documents.images import square
from udop_jax.errors import UdopError
from udop_jax.inference.engine import Engine, Sums
from udop_jax.objectives.encoder.pretraining import Pretraining
from udop_jax.objectives.example import Example
from udop_jax.objectives.pictures import PageImages
from udop_jax.objectives.question import FREE, ScoredQuestion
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

    def losses(self, most_examples: int | None = None) -> dict[str, float]:
        """`loss` is the cross-entropy per label, or the mean squared error of pixels.

        Where it is a sum of terms, each is given too, with its accuracy.
        """
        totals = collections.defaultdict[str, np.ndarray](lambda: np.zeros(len(Sums._fields)))
        for chunk in self._examples(most_examples):
            for row in self.engine.sums(chunk):
                for name, sums in row.items():
                    totals[name] += sums
        whole = {name: Sums(*own.tolist()) for name, own in totals.items()}
        means = {k: (s.loss / s.places, s.right / s.places) for k, s in whole.items() if s.places}
        result = {"loss": float(sum(loss for loss, _ in means.values()))}
        for name, (loss, accuracy) in means.items() if len(means) > 1 else ():
            result |= {f"{name}_loss": loss, f"{name}_accuracy": accuracy}
        return result

    def predictions(self, most: int | None = None) -> Iterator[Prediction]:
        """One for each document if the objective answers whole ones, or else for each example."""
        task = self.task
        if isinstance(task, HasDocuments) and isinstance(task.objective, ScoredQuestion):
            return self._by_document(
                itertools.islice(task.documents(self.split), most), task.objective
            )
        if isinstance(objective := registry.objective(task), PageImages):
            return self._codes(most)
        if isinstance(objective, Pretraining):
            raise UdopError(f"{task.name} has losses, but no predictions; use `udop eval`")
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
        record = self.engine.model.manifest.task_for(self.task.name, question.kind)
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

    def _codes(self, most: int | None) -> Iterator[Prediction]:
        for chunk in self._examples(most):
            yield from (Prediction(None, own.tolist(), {}) for own in self.engine.predict(chunk))

    def _drawings(self, most: int | None) -> Iterator[Prediction]:
        for chunk in self._examples(most):
            for example, drawn in zip(chunk, self.engine.draw(chunk), strict=True):
                target = square(example.image or b"", drawn.image.width)
                yield Prediction(target, drawn.image, {"error": float(drawn.errors.mean())})

    def _examples(self, most: int | None = None) -> Iterator[list[Example]]:
        lengths = self.engine.model.manifest.lengths
        remaining = registry.examples(self.task, self.split, lengths, self.use_cached, most)
        return map(list, itertools.batched(remaining, self.engine.chunk_size))
