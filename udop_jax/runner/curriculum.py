"""A run's stages: which steps take which image size and batch size, and how."""

import dataclasses
import functools
import math
from collections.abc import Callable

from udop_jax.checkpoints.model import Manifest
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE
from udop_jax.errors import UdopError
from udop_jax.layers.mode import Mode
from udop_jax.models.weights import bind
from udop_jax.runner import registry
from udop_jax.runner.data import DataSettings
from udop_jax.runner.jobs import Stage, TrainJob
from udop_jax.runner.optimizer import AdamW
from udop_jax.runner.step import TrainStep
from udop_jax.text.encoder_vocabulary import AnyVocabulary


@dataclasses.dataclass(frozen=True)
class PlannedStage:
    """Both stages and steps count from 1. An `image_size` of None leaves images out."""

    number: int
    steps: range
    image_size: int | None
    batch_size: int
    microbatch_size: int | None
    remat: str

    def __str__(self) -> str:
        images = f"{self.image_size} pixels" if self.image_size else "no images"
        steps = f"steps {self.steps[0]} to {self.steps[-1]}"
        return f"Stage {self.number}: {steps}, {images}, batches of {self.batch_size}."


def plan(
    job: TrainJob, model_image_size: int | None, parts: int, epoch_size: Callable[[], float]
) -> list[PlannedStage]:
    """All the stages, whole, for devices that split each batch into `parts`.

    `epoch_size` counts an epoch's examples, if a stage needs that.
    """
    stages, done, size = [], 0, model_image_size
    for number, stage in enumerate(job.stages or [Stage(steps=job.steps)], 1):
        size = job.image_size_in(stage, size)
        batch_size = stage.batch_size or job.batch_size
        if batch_size % parts:
            name = f"the batch size of stage {number}" if stage.batch_size else "BATCH_SIZE"
            raise UdopError(
                f"{name} is {batch_size}, but must be a multiple of {parts}, "
                f"the number of devices that split it"
            )
        count = stage.steps or math.ceil((stage.epochs or 0) * epoch_size() / batch_size)
        steps = range(done + 1, done + count + 1)
        memory = stage.microbatch_size or job.microbatch_size, stage.remat or job.remat
        stages.append(PlannedStage(number, steps, size, batch_size, *memory))
        done += count
    if done < (job.steps or 0):
        raise UdopError(
            f"TRAIN_STEPS is {job.steps}, but STAGES end at {done}; give --gin.TRAIN_STEPS=None"
        )
    return stages


def until(stages: list[PlannedStage], last_step: int) -> list[PlannedStage]:
    return [
        dataclasses.replace(stage, steps=stage.steps[: last_step - stage.steps[0] + 1])
        for stage in stages
        if stage.steps[0] <= last_step
    ]


def epoch_size(job: TrainJob, manifest: Manifest, vocabulary: AnyVocabulary) -> float:
    lengths = manifest.resized(DEFAULT_IMAGE_SIZE, {}).lengths  # Any size cuts alike.
    rates = registry.rates_in_split(job.task, job.split, job.sees_images)
    return registry.epoch_size(rates, job.split, vocabulary, lengths)


def data_of(job: TrainJob, stage: PlannedStage, manifest: Manifest, shards: int) -> DataSettings:
    sized = manifest.resized(stage.image_size or 0, {})
    return DataSettings(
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
        shards=shards,
    )


def step_of(
    job: TrainJob, stage: PlannedStage, manifest: Manifest, optimizer: AdamW, mode: Mode
) -> TrainStep:
    return TrainStep(
        functools.partial(bind, manifest.architecture),
        optimizer,
        job.loss,
        dataclasses.replace(mode, remat=stage.remat),
        job.dropout_rate,
        job.seed,
        stage.microbatch_size,
    )
