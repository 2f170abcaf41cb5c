"""`udop eval` on several models: each one's scores, and how surely they differ from the first's."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from udop_jax.checkpoints.sources import open_manifest
from udop_jax.errors import UdopError, reading
from udop_jax.folders import location
from udop_jax.metrics.comparison import differences
from udop_jax.objectives.question import ScoredQuestion
from udop_jax.reports.comparison import Contender, Judged, write_comparison
from udop_jax.runner import hosts, offline, registry
from udop_jax.runner.evaluation import Prediction
from udop_jax.runner.jobs import EvalJob


def compare(job: EvalJob, html: Path | None) -> list[dict[str, object]]:
    """Model n's own files go to the folder `model_n`. Returns a row for each model."""
    task, *others = registry.tasks(job.task)
    if (
        others
        or len(task.predict_metric_fns) != 1
        or not isinstance(registry.objective(task), ScoredQuestion)
    ):
        raise UdopError(
            f"models are compared on one supervised Task with one metric, not on {job.task}"
        )
    (metric,) = task.predict_metric_fns
    records = []
    for checkpoint in job.checkpoints:
        manifest = open_manifest(checkpoint)
        with reading(checkpoint, "a model to compare"):
            records.append(manifest.task_for(task.name, task.objective.kind))
    if len({frozenset(field.path for field in own.fields) for own in records}) > 1:
        raise UdopError("the models have learnt different fields, so their scores do not compare")
    contenders, rows = list[Contender](), list[dict[str, Any]]()
    for number, checkpoint in enumerate(job.checkpoints, 1):
        output = str(location(job.output_dir) / f"model_{number}")
        judged: list[Judged] = []
        own_job = dataclasses.replace(job, checkpoint=checkpoint, output_dir=output)
        (row,) = offline.evaluate(own_job, watch=functools.partial(_kept, judged))
        gaps = differences(metric, _pairs(contenders[0].documents), _pairs(judged)) if rows else {}
        scores = metric(*zip(*_pairs(judged), strict=True))
        contenders.append(Contender(checkpoint, scores, gaps, judged))
        rows.append({"model": checkpoint, **row})
        if gaps:
            rows[-1]["differences"] = {name: gap._asdict() for name, gap in gaps.items()}
    if html and hosts.is_primary():
        write_comparison(task.name, contenders, task.documents(rows[0]["split"]), html)
    return rows


def _pairs(judged: Iterable[Judged]) -> list[tuple[object, object]]:
    return [(own.target, own.prediction) for own in judged]


def _kept(judged: list[Judged], predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    """Without their documents, which would not all fit in memory."""
    for own in predictions:
        judged.append(Judged(own.target, own.prediction, own.details["answer"]))
        yield own
