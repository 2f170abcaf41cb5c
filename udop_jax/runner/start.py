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
from udop_jax.checkpoints.warm_start import WarmStart, check_sizes, warm_start
from udop_jax.errors import UdopError, reading
from udop_jax.layers.placement import Placement, put
from udop_jax.models.architectures import Architecture, TextArchitecture, learnt_tokenizer
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.protocol import Sharder
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.weights import initial_weights
from udop_jax.objectives.example import Lengths
from udop_jax.runner import fitting, partitioning, registry
from udop_jax.runner.checkpointing import restore_optimizer
from udop_jax.runner.jobs import InspectJob, TrainJob
from udop_jax.runner.optimizer import AdamW
from udop_jax.runner.step import TrainState
from udop_jax.runner.vocabularies import (
    EXTENDED,
    TRAINED,
    check_spelling,
    given_vocabulary,
    starting_vocabulary,
)
from udop_jax.text.encoder_vocabulary import AnyVocabulary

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
            if not isinstance(config := model.manifest.architecture, UdopConfig):
                raise UdopError("VISION_CHECKPOINT_PATH is for UDOP alone")
            start = with_mae(start, config, job.vision_checkpoint)
        _log.info("%s", start.report)
        model = dataclasses.replace(model, weights=put(start.weights, sharder(start.weights)))
    manifest = model.manifest.resized(None, job.feature_lengths)
    tasks = fitting.tasks_after(manifest, job)
    return dataclasses.replace(model, manifest=dataclasses.replace(manifest, tasks=tasks))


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


def planned_start(job: TrainJob | InspectJob) -> tuple[Manifest, AnyVocabulary]:
    """The starting model's, at the job's lengths, without making or fetching any weights."""
    source = job.initial_checkpoint
    manifest = open_manifest(source) if source else _blank(job.model or UdopConfig())
    inherited = given_vocabulary(source, manifest) if source else None
    return manifest.resized(None, job.feature_lengths), starting_vocabulary(
        job, manifest, inherited
    )


def planned_manifest(job: TrainJob) -> tuple[Manifest, AnyVocabulary]:
    """Those of the job's first step."""
    manifest, vocabulary = planned_start(job)
    source = manifest.architecture if job.initial_checkpoint else None
    config = fitting.fitted(job, source, vocabulary)
    return dataclasses.replace(manifest, architecture=config), vocabulary


def _blank(config: Architecture) -> Manifest:
    longest = config.longest_input if isinstance(config, LayoutLMv3Config) else Lengths.inputs
    return Manifest(config, None, Lengths(inputs=min(longest, Lengths.inputs)))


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
    if job.vocabulary and job.vocabulary not in (TRAINED, EXTENDED):  # noqa: SIM102
        if given_vocabulary(job.vocabulary, model.manifest).tokens != model.vocabulary.tokens:
            raise UdopError(
                f"{checkpoint}: has another vocabulary than VOCABULARY, {job.vocabulary}"
            )
    saved = model.manifest.architecture
    wanted = fitting.fitted(job, saved, model.vocabulary)
    if isinstance(wanted, UdopConfig) and isinstance(saved, UdopConfig):
        if wanted.vision_decoder and not saved.vision_decoder:
            raise UdopError(
                f"{checkpoint}: has no vision decoder; start a new MODEL_DIR from it to add one"
            )
        wanted = dataclasses.replace(
            wanted, vision_decoder=wanted.vision_decoder or saved.vision_decoder
        )
    for name, record in registry.records(job.task).items():
        if record.tokens_mean != model.manifest.tasks.get(name, record).tokens_mean:
            raise UdopError(f"{checkpoint}: the labels of {name} have changed; use a new MODEL_DIR")
    if learnt_tokenizer(wanted) != learnt_tokenizer(saved):
        raise UdopError(
            f"{checkpoint}: learnt another IMAGE_TOKENIZER's codes; use a new MODEL_DIR"
        )
    if wanted != saved:
        raise UdopError(f"{checkpoint}: holds another model than MODEL; use a new MODEL_DIR")
    _log.info("Resuming from %s.", checkpoint)
    return model


def _vocabulary(
    job: TrainJob, manifest: Manifest, inherited: AnyVocabulary | None
) -> AnyVocabulary:
    vocabulary = starting_vocabulary(job, manifest, inherited)
    if isinstance(manifest.architecture, TextArchitecture):
        check_spelling(job, vocabulary)
    return vocabulary


def _warm(job: TrainJob, source: str, sharder: Sharder) -> tuple[Model, WarmStart]:
    model = open_model(source, sharder)
    with reading(source, "a model to start from"):
        check_sizes(model.manifest.architecture, job.model or model.manifest.architecture)
    vocabulary = _vocabulary(job, model.manifest, model.vocabulary)
    config = fitting.fitted(job, model.manifest.architecture, vocabulary)
    with reading(source, "a model to start from"):
        start = warm_start(
            fitting.without_stale_heads(model, config, job), config, job.seed, sharder, vocabulary
        )
    return (
        Model(dataclasses.replace(model.manifest, architecture=config), vocabulary, start.weights),
        dataclasses.replace(start, report=f"Starting from {source}.\n{start.report}"),
    )


def _fresh(job: TrainJob, sharder: Sharder) -> tuple[Model, WarmStart]:
    if job.model is None:
        raise UdopError(fitting.NO_MODEL)
    vocabulary = _vocabulary(job, _blank(job.model), None)
    config = fitting.fitted(job, None, vocabulary)
    weights = initial_weights(config, job.seed, sharder)
    new = frozenset(traverse_util.flatten_dict(weights, sep="/"))
    return (
        Model(_blank(config), vocabulary, weights),
        WarmStart(weights, new, "Starting from random weights."),
    )
