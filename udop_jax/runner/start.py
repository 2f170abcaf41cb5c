"""The model that a training run starts from: its own last checkpoint, another model, or scratch."""

import dataclasses
import functools
import logging
from pathlib import Path

import jax
import numpy as np
from flax import traverse_util

from udop_jax.checkpoints import folder
from udop_jax.checkpoints.mae import with_mae
from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.checkpoints.sources import open_manifest, open_model
from udop_jax.checkpoints.warm_start import WarmStart, warm_start
from udop_jax.errors import UdopError, reading
from udop_jax.layers.placement import Placement, put
from udop_jax.models.protocol import Sharder
from udop_jax.models.udop.config import UdopConfig, VisionDecoderConfig
from udop_jax.models.udop.weights import initial_weights
from udop_jax.objectives.example import Lengths
from udop_jax.runner import partitioning, registry
from udop_jax.runner.checkpointing import restore_optimizer
from udop_jax.runner.jobs import InspectJob, TrainJob
from udop_jax.runner.optimizer import AdamW
from udop_jax.runner.step import TrainState
from udop_jax.runner.vocabularies import EXTENDED, TRAINED, check_spelling, starting_vocabulary
from udop_jax.text.hugging_face import load_vocabulary
from udop_jax.text.vocabulary import Vocabulary

_log = logging.getLogger(__name__)


def starting_model(job: TrainJob, checkpoint: Path | None, placement: Placement) -> Model:
    """Its manifest has the job's lengths and tasks, and the image size that it has seen so far."""
    sharder = functools.partial(partitioning.shardings, placement)
    if checkpoint:
        model = _resumed(job, checkpoint, sharder)
    else:
        source = job.initial_checkpoint
        model, start = _warm(job, source, sharder) if source else _fresh(job, sharder)
        if job.vision_checkpoint:
            start = with_mae(start, model.manifest.architecture, job.vision_checkpoint)
        _log.info("%s", start.report)
        model = dataclasses.replace(model, weights=put(start.weights, sharder(start.weights)))
    records = registry.records(job.task, job.sees_images)
    # All tagging tasks share the tag tokens, so an earlier model's no longer hold beside new ones.
    kinds = {record.kind for record in records.values()}
    earlier = {name: task for name, task in model.manifest.tasks.items() if task.kind not in kinds}
    manifest = model.manifest.resized(None, job.feature_lengths)
    return dataclasses.replace(
        model, manifest=dataclasses.replace(manifest, tasks=records | earlier)
    )


def starting_state(
    model: Model, optimizer: AdamW, checkpoint: Path | None, done: int, placement: Placement
) -> TrainState:
    shapes = jax.eval_shape(optimizer.init, model.weights)
    shardings = partitioning.shardings(placement, shapes)
    if checkpoint:
        moments = restore_optimizer(checkpoint, shapes, shardings)
    else:
        moments = jax.jit(lambda own: optimizer.init(own), out_shardings=shardings)(model.weights)
    return TrainState(put(np.int32(done), placement.sharding()), model.weights, moments)


def origin(job: TrainJob, checkpoint: Path | None) -> dict[str, object]:
    """The macros that a run's first weights and its vocabulary came from, where it used them."""
    if checkpoint:
        return dict(folder.read_progress(checkpoint)["origin"])
    learns_vocabulary = job.vocabulary == TRAINED or not (job.initial_checkpoint or job.vocabulary)
    return {
        "INITIAL_CHECKPOINT_PATH": job.initial_checkpoint and job.initial_checkpoint.rstrip("/"),
        "VOCABULARY": job.vocabulary if job.vocabulary in (TRAINED, EXTENDED) else None,
        "VOCABULARY_PIECES": job.vocabulary_pieces if learns_vocabulary else None,
    }


def planned_start(job: TrainJob | InspectJob) -> tuple[Manifest, Vocabulary]:
    """The starting model's, at the job's lengths, without making or fetching any weights."""
    source = job.initial_checkpoint
    manifest = open_manifest(source) if source else Manifest(UdopConfig(), None, Lengths())
    vocabulary = starting_vocabulary(job, load_vocabulary(source) if source else None)
    return manifest.resized(None, job.feature_lengths), vocabulary


def planned_manifest(job: TrainJob) -> tuple[Manifest, Vocabulary]:
    """Those of the job's first step."""
    given = job.model if job.initial_checkpoint else _given_model(job)
    manifest, vocabulary = planned_start(job)
    config = _architecture(given or manifest.architecture, vocabulary, _draws(job))
    return dataclasses.replace(manifest, architecture=config), vocabulary


def _draws(job: TrainJob) -> bool:
    return any(map(registry.needs_images, registry.tasks(job.task, job.sees_images)))


def _architecture(config: UdopConfig, vocabulary: Vocabulary, draws: bool) -> UdopConfig:
    """A vision decoder that no Task trains would only fall out of step with the encoder."""
    vision_decoder = (config.vision_decoder or VisionDecoderConfig()) if draws else None
    return dataclasses.replace(
        config, vocabulary_size=len(vocabulary), vision_decoder=vision_decoder
    )


def _resumed(job: TrainJob, checkpoint: Path, sharder: Sharder) -> Model:
    then = origin(job, checkpoint)
    for macro, now in origin(job, None).items():
        # Without VOCABULARY_PIECES then, its default now says nothing of what the user wants.
        if now not in (None, then[macro]) and (then[macro] or macro != "VOCABULARY_PIECES"):
            raise UdopError(
                f"{checkpoint}: its run began with {macro} = {then[macro]!r}, not {now!r}; "
                "give that again, or use a new MODEL_DIR"
            )
    model = folder.load_model(checkpoint, sharder)
    given = job.vocabulary not in (None, TRAINED, EXTENDED) and load_vocabulary(
        job.vocabulary or ""
    )
    if given and given.tokens != model.vocabulary.tokens:
        raise UdopError(f"{checkpoint}: has another vocabulary than VOCABULARY, {job.vocabulary}")
    saved = model.manifest.architecture
    draws = saved.vision_decoder is not None
    if _draws(job) and not draws:
        raise UdopError(
            f"{checkpoint}: has no vision decoder; start a new MODEL_DIR from it to add one"
        )
    if job.model and _architecture(job.model, model.vocabulary, draws) != saved:
        raise UdopError(f"{checkpoint}: holds another model than MODEL; use a new MODEL_DIR")
    for name, record in registry.records(job.task).items():
        if record.tokens_mean != model.manifest.tasks.get(name, record).tokens_mean:
            raise UdopError(f"{checkpoint}: the labels of {name} have changed; use a new MODEL_DIR")
    _log.info("Resuming from %s.", checkpoint)
    return model


def _warm(job: TrainJob, source: str, sharder: Sharder) -> tuple[Model, WarmStart]:
    model = open_model(source, sharder)
    vocabulary = starting_vocabulary(job, model.vocabulary)
    check_spelling(job, vocabulary)
    config = _architecture(job.model or model.manifest.architecture, vocabulary, _draws(job))
    with reading(source, "a model to start from"):
        start = warm_start(model, config, job.seed, sharder, vocabulary)
    manifest = dataclasses.replace(model.manifest, architecture=config)
    return (
        Model(manifest.with_vision_decoder(config.vision_decoder), vocabulary, start.weights),
        dataclasses.replace(start, report=f"Starting from {source}.\n{start.report}"),
    )


def _given_model(job: TrainJob) -> UdopConfig:
    if job.model is None:
        raise UdopError("no model: add --gin_file=models/small.gin, or set INITIAL_CHECKPOINT_PATH")
    return job.model


def _fresh(job: TrainJob, sharder: Sharder) -> tuple[Model, WarmStart]:
    given, vocabulary = _given_model(job), starting_vocabulary(job, None)
    check_spelling(job, vocabulary)
    config = _architecture(given, vocabulary, _draws(job))
    weights = initial_weights(config, job.seed, sharder)
    new = frozenset(traverse_util.flatten_dict(weights, sep="/"))
    return (
        Model(Manifest(config, None, Lengths()), vocabulary, weights),
        WarmStart(weights, new, "Starting from random weights."),
    )
