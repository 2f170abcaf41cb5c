"""The training loop."""

import contextlib
import dataclasses
import functools
import logging
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from udop_jax.checkpoints import folder
from udop_jax.checkpoints.model import Model
from udop_jax.errors import UdopError
from udop_jax.inference.engine import Engine
from udop_jax.models.protocol import Weights
from udop_jax.models.udop.batch import DEFAULT_IMAGE_SIZE, check_image_size
from udop_jax.models.udop.model import bind
from udop_jax.runner import registry
from udop_jax.runner.checkpointing import Checkpointer, Progress, restore_optimizer, saved_position
from udop_jax.runner.data import Batches, DataSettings
from udop_jax.runner.jobs import TrainJob
from udop_jax.runner.logs import MetricLog
from udop_jax.runner.partitioning import Partitioning
from udop_jax.runner.start import starting_model
from udop_jax.runner.step import TrainState, TrainStep
from udop_jax.runner.validation import Validation

_log = logging.getLogger(__name__)


def train(job: TrainJob, config_text: str = "") -> None:
    """Trains up to `job.steps`, going on from the last checkpoint in `job.model_dir` if any.

    Raises:
        KeyboardInterrupt: After saving, if SIGINT or SIGTERM came.
    """
    if job.batch_size % jax.device_count():
        raise UdopError(f"BATCH_SIZE must be a multiple of the {jax.device_count()} devices")
    check_image_size(job.image_size or None)
    registry.tasks_with_split(job.task, job.split)
    saved = folder.checkpoints(Path(job.model_dir))
    done = max(saved, default=0)
    if done >= job.steps:
        _log.info("%s has reached TRAIN_STEPS already.", saved[done])
        return
    with Validation(job, done) as validation:
        _Run(job, done, saved.get(done), validation).finish(config_text)
    _log.info("Saved step %d in %s.", job.steps, job.model_dir)


class _Run:
    def __init__(
        self, job: TrainJob, done: int, checkpoint: Path | None, validation: Validation
    ) -> None:
        self.job, self.done, self.validation = job, done, validation
        self.directory = Path(job.model_dir)
        self.partitioning = partitioning = Partitioning.data_parallel()
        model = starting_model(job, checkpoint, partitioning.state)
        self.manifest, self.vocabulary = model.manifest, model.vocabulary
        registry.use_vocabulary(job.task, model.vocabulary)

        optimizer = job.optimizer.transformation(model.weights)
        network = functools.partial(bind, model.manifest.architecture)
        step = TrainStep(network, optimizer, job.loss, job.mode, job.dropout_rate, job.seed)
        self.step = jax.jit(step, out_shardings=partitioning.state, donate_argnums=0)
        weights = jax.device_put(model.weights, partitioning.state)
        if checkpoint:
            shapes = jax.eval_shape(optimizer.init, weights)
            moments = restore_optimizer(checkpoint, shapes, partitioning.state)
        else:
            moments = jax.jit(optimizer.init, out_shardings=partitioning.state)(weights)
        self.state = TrainState(
            jax.device_put(jnp.int32(done), partitioning.state), weights, moments
        )

        own_size = model.manifest.image_size or DEFAULT_IMAGE_SIZE
        self.data = DataSettings(
            task=job.task,
            fingerprint=registry.fingerprint(job.task),
            split=job.split,
            use_cached=job.use_cached,
            lengths=model.manifest.lengths,
            image_size=own_size if job.image_size is None else job.image_size or None,
            batch_size=job.batch_size,
            length_buckets=job.length_buckets,
            jitter=job.jitter,
            seed=job.seed,
        )
        self.position = saved_position(checkpoint, self.data) if checkpoint else None
        if checkpoint and self.position is None:
            _log.warning("The data or its settings have changed, so it starts from its beginning.")
        if self.data.image_size is None:
            self.manifest = dataclasses.replace(self.manifest, image_size=None)

    @property
    def model(self) -> Model:
        return Model(self.manifest, self.vocabulary, self.state.weights)

    @property
    def engine(self) -> Engine:
        return Engine(self.model, self.job.mode, self.partitioning.batch)

    def finish(self, config_text: str) -> None:
        job = self.job
        for task in registry.tasks_with_split(job.task, job.split):
            # Fails if there is none: repeating a Task that yields nothing would never return.
            next(registry.examples(task, job.split, self.data.lengths, job.use_cached))
        self.validation.rehearse(self.engine)
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "config.gin").write_text(config_text, encoding="utf-8")
        (self.directory / "model-info.txt").write_text(_model_info(self.state.weights))
        train_dir = self.directory / "train"
        with (
            Batches(self.data, self.position) as batches,
            Checkpointer(self.directory, job.keep_checkpoints) as checkpointer,
            MetricLog(train_dir / "metrics.jsonl", train_dir, self.done) as log,
            _stop_requests() as stop,
            logging_redirect_tqdm([logging.getLogger("udop_jax")]),
            # In a log file, a bar that redraws ten times a second would bury everything else.
            tqdm(
                total=job.steps,
                initial=self.done,
                unit="step",
                smoothing=0.05,
                mininterval=0.1 if sys.stderr.isatty() else 30,
            ) as bar,
        ):
            for number in range(self.done + 1, job.steps + 1):
                values = self._advance(batches, number)
                log.write(number, values)
                bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
                bar.update()
                self._evaluate_and_save(number, batches, checkpointer, stop.is_set())

    def _evaluate_and_save(
        self, number: int, batches: Batches, checkpointer: Checkpointer, stopping: bool
    ) -> None:
        """An evaluation that fails costs no training: the save comes first, or despite it."""
        job = self.job
        stopping &= number < job.steps
        evaluates = self.validation.is_due(number) and not stopping
        competes = evaluates and job.best_metric is not None
        if competes or stopping or number % job.checkpoint_period == 0 or number == job.steps:
            self._check_finite(number, "a weight", _norm(self.state.weights))
            progress = Progress(number, self.data, self.validation.criterion)
            try:
                if competes:
                    progress.score = self.validation.run(self.engine, number)
            finally:
                checkpointer.save(self.model, self.state.optimizer, progress, batches.position())
        if evaluates and not competes:
            self.validation.run(self.engine, number)
        if stopping:
            _log.info("Saving step %d; the same command resumes.", number)
            raise KeyboardInterrupt

    def _advance(self, batches: Batches, number: int) -> dict[str, float]:
        started = time.perf_counter()
        batch = next(batches)
        self.state, metrics = self.step(self.state, jax.device_put(batch, self.partitioning.batch))
        values = {name: value.item() for name, value in jax.device_get(metrics).items()}
        self._check_finite(number, "the loss", values["loss"])
        self._check_finite(number, "the gradient", values["gradient_norm"])
        image_size = batch.inputs.pixels.shape[1]
        if image_size:
            self.manifest = dataclasses.replace(self.manifest, image_size=image_size)
        return values | {
            "learning_rate": float(self.job.optimizer.rate(number - 1)),
            "image_size": image_size,
            "seconds_per_step": time.perf_counter() - started,
        }

    def _check_finite(self, number: int, what: str, value: float) -> None:
        if not math.isfinite(value):
            raise UdopError(
                f"{what} is {value} at step {number}; stopped without saving it, so "
                f"{self.directory} keeps its earlier checkpoints. Try a lower LEARNING_RATE"
            )


_norm = jax.jit(optax.tree.norm)


def _model_info(weights: Weights) -> str:
    flat = traverse_util.flatten_dict(weights, sep="/")
    rows = [f"{name:<48}{weight.size:>14,}  {weight.shape}" for name, weight in flat.items()]
    return "\n".join([*rows, f"{'Total':<48}{sum(w.size for w in flat.values()):>14,}", ""])


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """The first SIGINT or SIGTERM sets the event; a second one acts as it would have."""
    requested = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = {s: signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM) if in_main_thread}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        requested.set()
        restore()

    for number in usual:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()
