"""The model that a training run starts from: its own last checkpoint, another model, or scratch."""

import dataclasses
import logging
from pathlib import Path

from jax.sharding import Sharding

from udop_jax.checkpoints import folder
from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.checkpoints.sources import open_model
from udop_jax.checkpoints.warm_start import warm_start
from udop_jax.errors import UdopError, reading
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.udop.model import initial_weights
from udop_jax.objectives.example import Lengths
from udop_jax.runner import registry
from udop_jax.runner.jobs import TrainJob
from udop_jax.text.hugging_face import load_vocabulary
from udop_jax.text.vocabulary import Vocabulary

_log = logging.getLogger(__name__)


def starting_model(job: TrainJob, checkpoint: Path | None, sharding: Sharding) -> Model:
    """Its manifest has the job's lengths and tasks, and the image size that it has seen so far."""
    if checkpoint:
        model = _resumed(job, checkpoint, sharding)
    elif job.initial_checkpoint:
        model = _warm(job, job.initial_checkpoint)
    else:
        model = _fresh(job)
    records = registry.records(job.task)
    # All tagging tasks share the tag tokens, so an earlier model's no longer hold beside new ones.
    kinds = {record.kind for record in records.values()}
    earlier = {name: task for name, task in model.manifest.tasks.items() if task.kind not in kinds}
    manifest = model.manifest.resized(None, job.feature_lengths)
    return dataclasses.replace(
        model, manifest=dataclasses.replace(manifest, tasks=records | earlier)
    )


def _architecture(config: UdopConfig, vocabulary: Vocabulary) -> UdopConfig:
    return dataclasses.replace(config, vocabulary_size=len(vocabulary))


def _check_vocabulary(job: TrainJob, model: Model, source: object) -> None:
    if job.vocabulary and load_vocabulary(job.vocabulary).tokens != model.vocabulary.tokens:
        raise UdopError(f"{source}: has another vocabulary than VOCABULARY, {job.vocabulary}")


def _resumed(job: TrainJob, checkpoint: Path, sharding: Sharding) -> Model:
    model = folder.load_model(checkpoint, sharding)
    _check_vocabulary(job, model, checkpoint)
    if job.model and _architecture(job.model, model.vocabulary) != model.manifest.architecture:
        raise UdopError(f"{checkpoint}: holds another model than MODEL; use a new MODEL_DIR")
    for name, record in registry.records(job.task).items():
        if record.labels != model.manifest.tasks.get(name, record).labels:
            raise UdopError(f"{checkpoint}: the labels of {name} have changed; use a new MODEL_DIR")
    _log.info("Resuming from %s.", checkpoint)
    return model


def _warm(job: TrainJob, source: str) -> Model:
    model = open_model(source)
    _check_vocabulary(job, model, source)
    architecture = _architecture(job.model or model.manifest.architecture, model.vocabulary)
    with reading(source, "a model to start from"):
        start = warm_start(model, architecture, job.seed)
    _log.info("Starting from %s.\n%s", source, start.report)
    manifest = dataclasses.replace(model.manifest, architecture=architecture)
    return Model(manifest, model.vocabulary, start.weights)


def _fresh(job: TrainJob) -> Model:
    if job.model is None:
        raise UdopError("no model: add --gin_file=models/small.gin, or set INITIAL_CHECKPOINT_PATH")
    if job.vocabulary:
        vocabulary = load_vocabulary(job.vocabulary)
    else:
        vocabulary = registry.train_vocabulary(job.task, job.split, job.vocabulary_pieces)
        _log.info("Trained a vocabulary of %d pieces.", vocabulary.piece_count)
    architecture = _architecture(job.model, vocabulary)
    _log.info("Starting from random weights.")
    manifest = Manifest(architecture, None, Lengths())
    return Model(manifest, vocabulary, initial_weights(architecture, job.seed))
