"""The training loop."""

import contextlib
import dataclasses
import functools
import logging
import math
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from udop_jax.checkpoints import folder
from udop_jax.checkpoints.model import Model
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE
from udop_jax.errors import UdopError
from udop_jax.inference.engine import Engine
from udop_jax.models.protocol import Weights
from udop_jax.models.udop.buckets import padding_share
from udop_jax.models.udop.weights import bind
from udop_jax.runner import curriculum, registry
from udop_jax.runner.checkpointing import Checkpointer, Progress, restore_optimizer, saved_position
from udop_jax.runner.curriculum import PlannedStage
from udop_jax.runner.data import Batches, DataSettings
from udop_jax.runner.jobs import TrainJob
from udop_jax.runner.logs import MetricLog
from udop_jax.runner.partitioning import Partitioning
from udop_jax.runner.pictures import reconstructions
from udop_jax.runner.signals import stop_requests
from udop_jax.runner.start import starting_model
from udop_jax.runner.step import TrainState, TrainStep
from udop_jax.runner.validation import Validation

_log = logging.getLogger(__name__)


def train(job: TrainJob, config_text: str = "") -> None:
    """Trains to the end of the last stage, from the last checkpoint in `job.model_dir` if any.

    Raises:
        KeyboardInterrupt: After saving, if SIGINT or SIGTERM came.
    """
    registry.tasks_with_split(job.task, job.split, job.sees_images)
    saved = folder.checkpoints(Path(job.model_dir))
    done = max(saved, default=0)
    with Validation(job, done) as validation:
        run = _Run(job, done, saved.get(done), validation)
        if done >= run.last_step:
            _log.info("%s has reached the last step already.", saved[done])
            return
        run.finish(config_text)
    _log.info("Saved step %d in %s.", run.last_step, job.model_dir)


class _Run:
    def __init__(
        self, job: TrainJob, done: int, checkpoint: Path | None, validation: Validation
    ) -> None:
        self.job, self.done, self.checkpoint, self.validation = job, done, checkpoint, validation
        self.directory = Path(job.model_dir)
        self.partitioning = partitioning = Partitioning.data_parallel()
        model = starting_model(job, checkpoint, partitioning.state)
        self.manifest, self.vocabulary = model.manifest, model.vocabulary
        registry.use_vocabulary(job.task, model.vocabulary)
        stages = curriculum.plan(
            job, model.manifest.image_size, jax.device_count(), functools.cache(self._epoch_size)
        )
        self.last_step = job.steps or stages[-1].steps[-1]
        self.stages = curriculum.until(stages, self.last_step)

        optimizer = job.optimizer.for_run(stages[-1].steps[-1])
        optimizer.check_multipliers(model.weights)
        network = functools.partial(bind, model.manifest.architecture)
        step = TrainStep(network, optimizer, job.loss, job.mode, job.dropout_rate, job.seed)
        self.step = jax.jit(step, out_shardings=partitioning.state, donate_argnums=0)
        weights = jax.device_put(model.weights, partitioning.state)
        if checkpoint:
            shapes = jax.eval_shape(optimizer.init, weights)
            moments = restore_optimizer(checkpoint, shapes, partitioning.state)
        else:
            fresh = jax.jit(lambda own: optimizer.init(own), out_shardings=partitioning.state)
            moments = fresh(weights)
        self.state = TrainState(
            jax.device_put(jnp.int32(done), partitioning.state), weights, moments
        )

    @property
    def model(self) -> Model:
        return Model(self.manifest, self.vocabulary, self.state.weights)

    @property
    def engine(self) -> Engine:
        return Engine(self.model, self.job.mode, self.partitioning.batch)

    def _epoch_size(self) -> float:
        lengths = self.manifest.resized(DEFAULT_IMAGE_SIZE, {}).lengths  # Any size cuts alike.
        rates = registry.rates_in_split(self.job.task, self.job.split, self.job.sees_images)
        return registry.epoch_size(rates, self.job.split, self.vocabulary, lengths)

    def _enter(self, stage: PlannedStage) -> Batches:
        """The stage's data, at the saved position if the run stopped inside this stage."""
        job, sized = self.job, self.manifest.resized(stage.image_size or 0, {})
        settings = DataSettings(
            rates=registry.rates_in_split(job.task, job.split, stage.image_size is not None),
            fingerprint=registry.fingerprint(job.task),
            split=job.split,
            use_cached=job.use_cached,
            lengths=sized.lengths,
            collator=sized.collator,
            batch_size=stage.batch_size,
            length_buckets=job.length_buckets,
            jitter=job.jitter,
            seed=job.seed,
            stage=stage.number,
        )
        # A model that has not seen an image yet takes its size from the first batch with one.
        if self.manifest.image_size:
            self.manifest = sized
        position = None
        if self.checkpoint and self.done in stage.steps:
            position = saved_position(self.checkpoint, settings)
            if position is None:
                _log.warning(
                    "The data or its settings have changed, so it starts from its beginning."
                )
        if job.stages:
            _log.info("%s", stage)
        return Batches(settings, position)

    def finish(self, config_text: str) -> None:
        stages = [stage for stage in self.stages if stage.steps[-1] > self.done]
        with contextlib.ExitStack() as stack:
            for stage in stages:
                with self._enter(stage) as batches:
                    if stage is stages[0]:  # Only now that the data is known to be sound.
                        self._begin(config_text, stack)
                    for number in range(max(stage.steps[0], self.done + 1), stage.steps.stop):
                        self._advance(batches, number)
                        self._evaluate_and_save(number, batches, number == stage.steps[-1])

    def _begin(self, config_text: str, stack: contextlib.ExitStack) -> None:
        self.validation.rehearse(self.engine)
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "config.gin").write_text(config_text, encoding="utf-8")
        (self.directory / "model-info.txt").write_text(_model_info(self.state.weights))
        stage_ends = {stage.steps[-1] for stage in self.stages[:-1]}
        self.checkpointer = stack.enter_context(
            Checkpointer(self.directory, self.job.keep_checkpoints, stage_ends)
        )
        train_dir = self.directory / "train"
        self.log = stack.enter_context(MetricLog(train_dir / "metrics.jsonl", train_dir, self.done))
        self.stop = stack.enter_context(stop_requests())
        stack.enter_context(logging_redirect_tqdm([logging.getLogger("udop_jax")]))
        # In a log file, a bar that redraws ten times a second would bury everything else.
        interval = 0.1 if sys.stderr.isatty() else 30
        self.bar = stack.enter_context(
            tqdm(
                total=self.last_step,
                initial=self.done,
                unit="step",
                smoothing=0.05,
                mininterval=interval,
                miniters=1,
            )
        )

    def _advance(self, batches: Batches, number: int) -> None:
        started = time.perf_counter()
        task = batches.settings.task_at(number)
        batch = batches.next(task)
        self.state, metrics = self.step(self.state, jax.device_put(batch, self.partitioning.batch))
        values = {name: value.item() for name, value in jax.device_get(metrics).items()}
        self._check_finite(number, "the loss", values["loss"])
        self._check_finite(number, "the gradient", values["gradient_norm"])
        image_size = batch.inputs.pixels.shape[1]
        if image_size:
            self.manifest = dataclasses.replace(self.manifest, image_size=image_size)
        values |= {
            f"loss/{task}": values["loss"],
            "stage": batches.settings.stage,
            "image_size": image_size,
            "batch_size": batches.settings.batch_size,
            "padding": padding_share(batch),
            "seconds_per_step": time.perf_counter() - started,
        }
        self.log.write(number, values, task=task)
        self.bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
        self.bar.update()

    def _evaluate_and_save(self, number: int, batches: Batches, ends_stage: bool) -> None:
        """An evaluation that fails costs no training: the save comes first, or despite it."""
        job = self.job
        stopping = self.stop.is_set() and number < self.last_step
        periodic = job.eval_period and number % job.eval_period == 0
        evaluates = self.validation.is_on and (periodic or ends_stage) and not stopping
        competes = evaluates and job.best_metric is not None
        saves = competes or stopping or ends_stage or number % job.checkpoint_period == 0
        if saves:
            self._check_finite(number, "a weight", _norm(self.state.weights))
            progress = Progress(number, batches.settings, self.validation.criterion)
            try:
                if competes:
                    progress.score = self.validation.run(self.engine, number)
            finally:
                self.checkpointer.save(
                    self.model, self.state.optimizer, progress, batches.position()
                )
        if stopping:
            _log.info("Saving step %d; the same command resumes.", number)
            raise KeyboardInterrupt
        if evaluates and not competes:
            self.validation.run(self.engine, number)
        if saves or evaluates:
            for name, picture in reconstructions(self.engine, job):
                self.log.write_image(number, name, picture)

    def _check_finite(self, number: int, what: str, value: float) -> None:
        if not math.isfinite(value):
            raise UdopError(
                f"{what} is {value} at step {number}; stopped without saving it, so "
                f"{self.directory} keeps its earlier checkpoints. Try a lower LEARNING_RATE"
            )


_norm = jax.jit(optax.tree.norm)


def _model_info(weights: Weights) -> str:
    flat = traverse_util.flatten_dict(weights, sep="/")
    rows = [f"{name:<56}{weight.size:>14,}  {weight.shape}" for name, weight in flat.items()]
    return "\n".join([*rows, f"{'Total':<56}{sum(w.size for w in flat.values()):>14,}", ""])
