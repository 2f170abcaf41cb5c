"""The training loop. Every host runs all of it, and takes the same turns."""

import contextlib
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path

import jax
import optax

from udop_jax.checkpoints import folder
from udop_jax.checkpoints.model import Model
from udop_jax.errors import UdopError
from udop_jax.folders import location
from udop_jax.inference.engine import Engine
from udop_jax.layers.placement import put
from udop_jax.models.protocol import Batch
from udop_jax.runner import curriculum, hosts, image_codes, partitioning, registry, start
from udop_jax.runner.batches import Batches, Choice
from udop_jax.runner.checkpointing import Checkpointer, Progress, saved_position
from udop_jax.runner.curriculum import PlannedStage
from udop_jax.runner.data import Position
from udop_jax.runner.jobs import TrainJob
from udop_jax.runner.journal import Journal
from udop_jax.runner.lock import exclusive
from udop_jax.runner.pictures import reconstructions
from udop_jax.runner.signals import stop_requests
from udop_jax.runner.validation import Validation

_log = logging.getLogger(__name__)


def train(job: TrainJob, config_text: str = "") -> None:
    """Trains to the end of the last stage, from the last checkpoint in `job.model_dir` if any.

    Raises:
        hosts.Stopped: After saving, if SIGINT or SIGTERM came to any host.
    """
    hosts.check_joined()
    with hosts.failing_together():
        registry.tasks_with_split(job.task, job.split, job.sees_images)
    hosts.check_same({f"gin setting of {name}": own for name, own in vars(job).items()})
    with exclusive(location(job.model_dir)) as check_lock:
        saved = folder.checkpoints(location(job.model_dir))
        done = max(saved, default=0)
        hosts.check_same({f"view of the checkpoints in {job.model_dir}": done})
        owes_evaluation = bool(done and folder.read_progress(saved[done])["owes_evaluation"])
        with Validation(job, done - owes_evaluation) as validation:
            run = _Run(job, done, saved.get(done), validation, check_lock)
            owes_evaluation &= validation.is_on
            if done >= run.last_step and not owes_evaluation:
                _log.info("%s has reached the last step already.", saved[done])
                return
            run.finish(config_text, owes_evaluation)
    _log.info("Saved step %d in %s.", max(run.last_step, done), job.model_dir)


class _Run:
    def __init__(
        self,
        job: TrainJob,
        done: int,
        checkpoint: Path | None,
        validation: Validation,
        check_lock: Callable[[], None],
    ) -> None:
        self.job, self.done, self.checkpoint = job, done, checkpoint
        self.validation, self.check_lock = validation, check_lock
        self.placement = job.partitioner.placement()
        self.shard, self.mode = partitioning.data_shard(self.placement), job.mode(self.placement)
        model = start.starting_model(job, checkpoint, self.placement)
        self.manifest, self.vocabulary = model.manifest, model.vocabulary
        registry.use_vocabulary(job.task, model.vocabulary)
        splits = [job.split, *[validation.split] * validation.is_on]
        if job.sees_images:
            image_codes.provide(job.task, splits, job.image_tokenizer, self.manifest, self.mode)
        epoch_size = functools.partial(curriculum.epoch_size, job, self.manifest, self.vocabulary)
        stages = curriculum.plan(
            job,
            self.manifest.image_size,
            self.placement.parts("batch"),
            functools.cache(epoch_size),
        )
        self.last_step = job.steps or stages[-1].steps[-1]
        self.stages = curriculum.until(stages, self.last_step)
        self.optimizer = job.optimizer.for_run(stages[-1].steps[-1])
        self.optimizer.check_multipliers(model.weights)
        self.state = start.starting_state(model, self.optimizer, checkpoint, done, self.placement)
        self.origin = start.origin(job, checkpoint)

    @property
    def model(self) -> Model:
        return Model(self.manifest, self.vocabulary, self.state.weights)

    def engine(self, before_batch: Callable[[], None] = lambda: None) -> Engine:
        placement, weights = partitioning.for_inference(self.placement), self.state.weights
        gathered = put(weights, partitioning.shardings(placement, weights))
        model = dataclasses.replace(self.model, weights=gathered)
        return Engine(model, self.job.mode(placement), before_batch)

    def finish(self, config_text: str, owes_evaluation: bool) -> None:
        with contextlib.ExitStack() as stack:
            begin = functools.cache(lambda: self._begin(config_text, stack))
            if owes_evaluation:
                begin()
                self._evaluate(self.done, is_saved=True)
            for stage in self.stages:
                if stage.steps[-1] > self.done:
                    with self._enter(stage) as batches:
                        begin()  # Only now that the data is known to be sound.
                        self._train(stage, batches)

    def _enter(self, stage: PlannedStage) -> Batches:
        """The stage's data, at the saved position if the run stopped inside this stage."""
        wanted = self.job.data_readers
        wanted = jax.local_device_count() if wanted == "devices" else wanted
        readers = math.gcd(wanted, stage.batch_size // self.shard.total)
        shards = range(self.shard.number * readers, (self.shard.number + 1) * readers)
        settings = curriculum.data_of(self.job, stage, self.manifest, self.shard.total * readers)
        position: Position = {}
        # A model that has not seen an image yet takes its size from the first batch with one.
        if self.manifest.image_size:
            self.manifest = self.manifest.resized(stage.image_size or 0, {})
        if self.job.stages:
            _log.info("%s", stage)
        if self.checkpoint and self.done in stage.steps:
            saved = folder.read_progress(self.checkpoint)["data"]
            same = dataclasses.replace(settings, reseeded_at=saved["reseeded_at"])
            if saved == dataclasses.asdict(same):
                settings, position = same, saved_position(self.checkpoint, same, shards)
            else:
                settings = dataclasses.replace(settings, reseeded_at=self.done)
                changed = "data, or one of its settings,"
                if saved["shards"] != settings.shards:
                    changed = "number of hosts or of DATA_READERS"
                _log.warning("The %s has changed, so the data is reseeded.", changed)
        return Batches(settings, shards, position)

    def _begin(self, config_text: str, stack: contextlib.ExitStack) -> None:
        self.validation.rehearse(self.engine)
        self.stop = stack.enter_context(stop_requests())
        directory, ends = location(self.job.model_dir), {s.steps[-1] for s in self.stages[:-1]}
        # First, since it frees the space of a save that was cut short; so it also closes last.
        self.checkpointer = stack.enter_context(
            Checkpointer(directory, self.job.keep_checkpoints, ends, self.shard)
        )
        self.journal = stack.enter_context(Journal(self.job, self.done, self.last_step, self.mode))
        self.journal.describe(config_text, self.state.weights)

    def _train(self, stage: PlannedStage, batches: Batches) -> None:
        """While the devices take a step, the host prepares the next."""

        def on_devices(choice: Choice) -> Batch:
            return partitioning.put_shard(self.placement, self.shard, batches.collate(choice))

        step = curriculum.step_of(self.job, stage, self.manifest, self.optimizer, self.mode)
        compiled = step.compiled(self.state)
        first, last = max(stage.steps[0], self.done + 1), stage.steps[-1]
        batch = on_devices(batches.choose(first))
        for number in range(first, last + 1):
            started, image_size = time.perf_counter(), batch.image_size
            batches.consume()
            # The hosts compare queues on the devices, so that must come before the step does.
            upcoming = batches.choose(number + 1) if number < last else None
            data_seconds = time.perf_counter() - started
            self.state, metrics = compiled(self.state, batch)
            dispatched = time.perf_counter()
            if upcoming:
                batch = on_devices(upcoming)
            if number + 2 <= last:
                batches.read_for(number + 2)
            data_seconds += time.perf_counter() - dispatched
            values = {name: value.item() for name, value in jax.device_get(metrics).items()}
            self._check_finite(number, "the loss", values["loss"])
            self._check_finite(number, "the gradient", values["gradient_norm"])
            if image_size:
                self.manifest = dataclasses.replace(self.manifest, image_size=image_size)
            values |= {
                "image_size": image_size,
                "seconds_per_step": time.perf_counter() - started,
                "data_seconds": data_seconds,
            }
            self.journal.step(number, batches.settings, values)
            self._save_and_evaluate(number, batches, number == last)

    def _save_and_evaluate(self, number: int, batches: Batches, ends_stage: bool) -> None:
        """The save comes first, so an evaluation that fails or is cut short costs no training."""
        job = self.job
        periodic = job.eval_period > 0 and number % job.eval_period == 0
        evaluates = self.validation.is_on and (periodic or ends_stage)
        competes = evaluates and job.best_metric is not None
        saves = competes or ends_stage or number % job.checkpoint_period == 0
        self.checkpointer.check()
        if saves:
            self._save(number, batches, evaluates)
        try:
            if number < self.last_step:
                self._heed_stop()
            if evaluates:
                self._evaluate(number, saves)
        except hosts.Stopped:
            _log.info("Saving step %d; the same command resumes.", number)
            if not saves:
                self._save(number, batches, evaluates)
            raise
        if saves or evaluates:
            self.journal.pictures(number, reconstructions(self.engine, job))

    def _heed_stop(self) -> None:
        if hosts.anywhere(self.stop.is_set()):
            raise hosts.Stopped

    def _evaluate(self, number: int, is_saved: bool) -> None:
        score = self.validation.run(self.engine(self._heed_stop), number)
        if is_saved:
            self.checkpointer.record_evaluation(number, self.validation.criterion, score)

    def _save(self, number: int, batches: Batches, owes_evaluation: bool) -> None:
        self._check_finite(number, "a weight", _norm(self.state.weights))
        self.check_lock()
        self.journal.flush()
        criterion = self.validation.criterion
        progress = Progress(number, batches.settings, self.origin, criterion, owes_evaluation)
        self.checkpointer.save(self.model, self.state.optimizer, progress, batches.position())

    def _check_finite(self, number: int, what: str, value: float) -> None:
        if not math.isfinite(value):
            raise UdopError(
                f"{what} is {value} at step {number}; stopped without saving it, so "
                f"{self.job.model_dir} keeps its earlier checkpoints. Try a lower LEARNING_RATE"
            )


_norm = jax.jit(optax.tree.norm)
