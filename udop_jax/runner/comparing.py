"""`udop eval` on several models: each one's scores, and how surely they differ from the first's."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

from udop_jax.checkpoints.sources import open_manifest
from udop_jax.errors import UdopError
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
        or not isinstance(getattr(task, "objective", None), ScoredQuestion)
    ):
        raise UdopError(
            f"models are compared on one supervised Task with one metric, not on {job.task}"
        )
    (metric,) = task.predict_metric_fns
    records = [
        open_manifest(own).task_for(task.name, task.objective.kind) for own in job.checkpoints
    ]
    if len({frozenset(field.path for field in own.fields) for own in records}) > 1:
        raise UdopError("the models have learnt different fields, so their scores do not compare")
    contenders, rows = list[Contender](), []
    for number, checkpoint in enumerate(job.checkpoints, 1):
        output = str(location(job.output_dir) / f"model_{number}")
        judged: list[Judged] = []
        own_job = dataclasses.replace(job, checkpoint=checkpoint, output_dir=output)
        (row,) = offline.evaluate(own_job, watch=functools.partial(_kept, judged))
        pairs = [
            [own[:2] for own in side] for side in (*(c.documents for c in contenders[:1]), judged)
        ]
        gaps = differences(metric, *pairs) if contenders else {}
        contenders.append(
            Contender(checkpoint, metric(*zip(*pairs[-1], strict=True)), gaps, judged)
        )
        listed = (
            {"differences": {name: gap._asdict() for name, gap in gaps.items()}} if gaps else {}
        )
        rows.append({"model": checkpoint, **row, **listed})
    if html and hosts.is_primary():
        write_comparison(task.name, contenders, task.documents(rows[0]["split"]), html)
    return rows


def _kept(judged: list[Judged], predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    """Without their documents, which would not all fit in memory."""
    for own in predictions:
        judged.append(Judged(own.target, own.prediction, own.details["answer"]))
        yield own
