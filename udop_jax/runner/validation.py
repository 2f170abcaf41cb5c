"""The evaluation that a training run does every `EVAL_PERIOD` steps."""

import contextlib
import logging
import statistics
from collections.abc import Callable
from pathlib import Path

from udop_jax.errors import UdopError, unknown
from udop_jax.folders import location
from udop_jax.inference.engine import Engine
from udop_jax.runner import registry
from udop_jax.runner.evaluation import Evaluation
from udop_jax.runner.jobs import TrainJob
from udop_jax.runner.logs import MetricLog

_log = logging.getLogger(__name__)


class Validation(contextlib.ExitStack):
    """Writes `training_eval/` and `inference_eval/`. It never takes the test split unasked."""

    def __init__(self, job: TrainJob, last_step: int) -> None:
        super().__init__()
        self._job, self._last_step = job, last_step
        self.split = job.eval_split or "validation"
        self._logs: dict[Path, MetricLog] = {}
        wanted = job.eval_period and (job.eval_split or self.split in registry.splits(job.task))
        self._tasks = (
            registry.tasks_with_split(job.task, self.split, job.sees_images) if wanted else []
        )
        if job.best_metric and not self._tasks:
            unset = f"{job.task} has no validation split: set EVAL_SPLIT"
            reason = unset if job.eval_period else "EVAL_PERIOD is 0: raise it"
            raise UdopError(
                f"BEST_METRIC = '{job.best_metric}' needs evaluation, but {reason}; "
                "or give --gin.BEST_METRIC=None"
            )
        if job.eval_period and not self._tasks:
            _log.info("%s has no validation split; set EVAL_SPLIT to evaluate.", job.task)

    @property
    def criterion(self) -> str | None:
        """What the scores from `run` measure."""
        job = self._job
        return job.best_metric and f"{job.best_metric} of {job.task} on {self.split}"

    def rehearse(self, make_engine: Callable[[], Engine]) -> None:
        """Finds a misspelt BEST_METRIC now, and not after the first period of training."""
        if self._job.best_metric in (None, "loss"):
            return
        names, engine = {"loss"}, make_engine()
        for task in self._tasks:
            if task.predict_metric_fns:
                evaluation = self._evaluation(engine, task)
                names.update(evaluation.metrics(evaluation.predictions(most=1)))
        if self._job.best_metric not in names:
            raise unknown("BEST_METRIC", str(self._job.best_metric), names)

    def _evaluation(self, engine: Engine, task: registry.Task) -> Evaluation:
        return Evaluation(engine, task, self.split, self._job.beams, self._job.use_cached)

    @property
    def is_on(self) -> bool:
        return bool(self._tasks)

    def run(self, engine: Engine, step: int) -> float | None:
        """Returns `BEST_METRIC`, averaged over the Tasks and signed so that higher is better."""
        job, results = self._job, []
        for task in self._tasks:
            if registry.needs_images(task) and not engine.model.manifest.image_size:
                continue
            evaluation = self._evaluation(engine, task)
            values = evaluation.losses(job.eval_steps * job.batch_size)
            events = location(job.model_dir) / "training_eval" / task.name
            self._write(events / "metrics.jsonl", events, step, values)
            if task.predict_metric_fns:
                metrics = evaluation.metrics(evaluation.predictions())
                events = location(job.model_dir) / "inference_eval" / task.name
                self._write(events.with_name(f"{task.name}-metrics.jsonl"), events, step, metrics)
                values |= metrics
            shown = ", ".join(f"{name} {value:.4f}" for name, value in values.items())
            _log.info("Step %d, %s on %s: %s", step, task.name, self.split, shown)
            results.append(values)
        if job.best_metric is None:
            return None
        scores = [values[job.best_metric] for values in results if job.best_metric in values]
        return statistics.mean(scores) * (-1 if job.best_metric == "loss" else 1)

    def _write(self, file: Path, events: Path, step: int, values: dict[str, float]) -> None:
        if file not in self._logs:
            self._logs[file] = self.enter_context(MetricLog(file, events, self._last_step))
        self._logs[file].write(step, values)
        self._logs[file].flush()
