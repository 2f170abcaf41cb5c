"""`udop eval` and `udop infer`: a saved model over a split."""

import dataclasses
import functools
import itertools
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from udop_jax.checkpoints import folder
from udop_jax.errors import UdopError
from udop_jax.folders import location, new_file
from udop_jax.inference.engine import open_engine
from udop_jax.models.udop.config import UdopConfig
from udop_jax.objectives.extraction import Extraction
from udop_jax.reports import submissions
from udop_jax.reports.fields import FieldReport
from udop_jax.runner import hosts, image_codes, partitioning, registry
from udop_jax.runner.evaluation import Evaluation, Prediction
from udop_jax.runner.jobs import EvalJob, InferJob

_log = logging.getLogger(__name__)


def evaluate(
    job: EvalJob,
    html: Path | None = None,
    watch: Callable[[Iterator[Prediction]], Iterator[Prediction]] = iter,
) -> list[dict[str, object]]:
    """Scores each Task, writes T5X's `inference_eval/` files, and returns the rows written.

    `html` is for a report of a Task's fields. The predictions pass through `watch`.
    """
    kinds = [record.kind for record in registry.records(job.task).values()]
    if html and (kinds != [Extraction.kind] or len(registry.tasks(job.task)) > 1):
        raise UdopError(
            f"--html reports on one Task of fields, such as NAME_fields, not {job.task}"
        )
    own = folder.model_folder(location(job.checkpoints[0]))
    step = folder.read_progress(own)["step"] if own and (own / folder.PROGRESS).exists() else 0
    output, rows = location(job.output_dir) / "inference_eval", []
    for evaluation in _evaluations(job):
        name, scores = evaluation.task.name, {}
        if evaluation.task.predict_metric_fns:
            file = output / f"{name}-{step:06}.jsonl"
            predictions = watch(_written(evaluation.predictions(), file))
            if html and hosts.is_primary():
                predictions = _reported(predictions, html)
            scores = evaluation.metrics(predictions)
        # With other labels than the model's, the Task's tag tokens would mean other things to it.
        record, taught = registry.records(name).get(name), evaluation.engine.model.manifest.tasks
        if evaluation.task.predict_metric_fns and not scores:
            raise UdopError(
                f"{name} has no answers in its split '{evaluation.split}'; use `udop infer`"
            )
        if record is None or not record.tokens_mean or record in taught.values():
            scores |= evaluation.losses()
        rows.append({"step": step, "task": name, "split": evaluation.split, **scores})
        if hosts.is_primary():
            output.mkdir(parents=True, exist_ok=True)
            with (output / f"{name}-metrics.jsonl").open("a") as log:
                log.write(json.dumps(rows[-1]) + "\n")
    return rows


def infer(job: InferJob) -> None:
    """Writes each Task's predictions to `TASK-predict.jsonl`, and any `TASK-submission`."""
    form, records = job.submission, registry.records(job.task)
    for name in registry.rates(job.task) if form else ():
        if form and (name not in records or records[name].kind not in submissions.KINDS[form]):
            kinds = " or ".join(submissions.KINDS[form])
            raise UdopError(f"a submission to {form} is of {kinds}, not of {name}")
    for evaluation in _evaluations(job):
        name, count, entries = evaluation.task.name, 0, []
        file = location(job.output_dir) / f"{name}-predict.jsonl"
        for each in _written(evaluation.predictions(), file):
            count += 1
            if form and (own := each.document):
                entries.append(submissions.Entry(own.name, own.labels, each.prediction))
        _log.info("Wrote %d predictions to %s.", count, file)
        if form and hosts.is_primary():
            file = file.with_name(f"{name}-submission{submissions.SUFFIXES[form]}")
            with new_file(file) as partial:
                partial.write_text(submissions.submission(form, records[name].kind, entries))
            _log.info("Wrote %s.", file)


def _evaluations(job: EvalJob) -> list[Evaluation]:
    splits = registry.splits(job.task)
    split = job.split or next((s for s in ("validation", "test") if s in splits), None)
    if split is None:
        raise UdopError(f"{job.task} has no validation or test split; set EVAL_SPLIT")
    registry.tasks_with_split(job.task, split)
    hosts.check_joined()
    partitioner = dataclasses.replace(job.partitioner, state_shards=1)
    placement = partitioning.for_inference(partitioner.placement())
    mode, sharder = job.mode(placement), functools.partial(partitioning.shardings, placement)
    checkpoint, *others = job.checkpoints
    if others:
        raise UdopError("only `udop eval` takes several models")
    engine = open_engine(checkpoint, mode, job.image_size, job.feature_lengths, sharder)
    manifest, draws = engine.model.manifest, bool(engine.model.manifest.image_size)
    if isinstance(manifest.architecture, UdopConfig):
        draws &= manifest.architecture.vision_decoder is not None
    else:
        for name, record in registry.records(job.task).items():
            manifest.task_for(name, record.kind)  # Without its head, there is not even a loss.
    if not draws and all(map(registry.needs_images, registry.tasks(job.task))):
        raise UdopError(f"{job.task} needs images and a vision decoder; {checkpoint} has not both")
    tasks = registry.tasks_with_split(job.task, split, images=draws)
    if left_out := set(registry.rates(job.task)) - set(registry.rates(job.task, draws)):
        _log.warning("Leaving out %s: this model cannot draw.", ", ".join(sorted(left_out)))
    registry.use_vocabulary(job.task, engine.model.vocabulary)
    if manifest.image_size:
        image_codes.provide(job.task, [split], job.image_tokenizer, manifest, mode)
    return [Evaluation(engine, task, split, job.beams, job.use_cached) for task in tasks]


def _reported(predictions: Iterable[Prediction], file: Path) -> Iterator[Prediction]:
    report = FieldReport()
    for each in predictions:
        assert each.document
        compared = each.target, each.prediction
        report.add(each.document.name, each.document, each.details["answer"], compared)
        yield each
    report.write(file)


def _written(predictions: Iterable[Prediction], file: Path) -> Iterator[Prediction]:
    """Passes them on. The file appears once they are all in it; images go in a folder beside it."""
    if not hosts.is_primary():
        yield from predictions
        return
    numbers = itertools.count()

    def plain(value: Any) -> Any:
        if not isinstance(value, Image.Image):
            return dataclasses.asdict(value)
        name = f"{file.stem}/{next(numbers):06}.png"
        with new_file(file.parent / name) as image:
            value.save(image)
        return name

    with new_file(file) as partial, partial.open("w") as lines:
        for each in tqdm(predictions, desc=file.stem, unit=" predictions", disable=None):
            row = {**each.details, "target": each.target, "prediction": each.prediction}
            print(json.dumps(row, default=plain), file=lines)
            yield each
