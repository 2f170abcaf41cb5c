"""`udop eval` and `udop infer`: a saved model over a split."""

import dataclasses
import itertools
import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from udop_jax.checkpoints import folder
from udop_jax.errors import UdopError
from udop_jax.folders import new_file
from udop_jax.inference.predictor import open_engine
from udop_jax.runner import registry
from udop_jax.runner.evaluation import Evaluation, Prediction
from udop_jax.runner.jobs import EvalJob, InferJob
from udop_jax.runner.partitioning import Partitioning

_log = logging.getLogger(__name__)


def evaluate(job: EvalJob) -> list[dict[str, object]]:
    """Scores each Task, writes T5X's `inference_eval/` files, and returns the rows written."""
    own = folder.model_folder(Path(job.checkpoint).expanduser())
    step = folder.read_progress(own)["step"] if own and (own / folder.PROGRESS).exists() else 0
    output, rows = Path(job.output_dir, "inference_eval"), []
    for evaluation in _evaluations(job):
        name, scores = evaluation.task.name, {}
        if evaluation.task.predict_metric_fns:
            file = output / f"{name}-{step:06}.jsonl"
            scores = evaluation.metrics(_written(evaluation.predictions(), file))
        # With other labels than the model's, the Task's tag tokens would mean other things to it.
        record, taught = registry.records(name).get(name), evaluation.engine.model.manifest.tasks
        if record is None or not record.labels or record in taught.values():
            scores["loss"] = evaluation.loss()
        rows.append({"step": step, "task": name, "split": evaluation.split, **scores})
        output.mkdir(parents=True, exist_ok=True)
        with (output / f"{name}-metrics.jsonl").open("a") as log:
            print(json.dumps(rows[-1]), file=log)
    return rows


def infer(job: InferJob) -> None:
    """Writes each Task's predictions to `TASK-predict.jsonl`."""
    for evaluation in _evaluations(job):
        file = Path(job.output_dir, f"{evaluation.task.name}-predict.jsonl")
        count = sum(1 for _ in _written(evaluation.predictions(), file))
        _log.info("Wrote %d predictions to %s.", count, file)


def _evaluations(job: EvalJob) -> list[Evaluation]:
    splits = registry.splits(job.task)
    split = job.split or next((s for s in ("validation", "test") if s in splits), None)
    if split is None:
        raise UdopError(f"{job.task} has no validation or test split; set EVAL_SPLIT")
    registry.tasks_with_split(job.task, split)
    sharding = Partitioning.data_parallel().batch
    engine = open_engine(job.checkpoint, job.mode, job.image_size, job.feature_lengths, sharding)
    manifest = engine.model.manifest
    draws = bool(manifest.architecture.vision_decoder and manifest.image_size)
    if not draws and all(map(registry.needs_images, registry.tasks(job.task))):
        raise UdopError(
            f"{job.task} needs images and a vision decoder; {job.checkpoint} has not both"
        )
    tasks = registry.tasks_with_split(job.task, split, images=draws)
    if left_out := set(registry.rates(job.task)) - set(registry.rates(job.task, draws)):
        _log.warning("Leaving out %s: this model cannot draw.", ", ".join(sorted(left_out)))
    registry.use_vocabulary(job.task, engine.model.vocabulary)
    return [Evaluation(engine, task, split, job.beams, job.use_cached) for task in tasks]


def _written(predictions: Iterable[Prediction], file: Path) -> Iterator[Prediction]:
    """Passes them on. The file appears once they are all in it; images go in a folder beside it."""
    numbers = itertools.count()

    def plain(value: Any) -> Any:
        if not isinstance(value, Image.Image):
            return dataclasses.asdict(value)
        name = f"{file.stem}/{next(numbers):06}.png"
        (file.parent / file.stem).mkdir(exist_ok=True)
        value.save(file.parent / name)
        return name

    with new_file(file) as partial, partial.open("w") as lines:
        for each in tqdm(predictions, desc=file.stem, unit=" predictions", disable=None):
            row = {**each.details, "target": each.target, "prediction": each.prediction}
            print(json.dumps(row, default=plain), file=lines)
            yield each
