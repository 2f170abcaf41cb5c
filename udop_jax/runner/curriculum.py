"""A run's stages: which steps take which image size and batch size."""

import dataclasses
import math
from collections.abc import Callable

from udop_jax.errors import UdopError
from udop_jax.runner.jobs import Stage, TrainJob


@dataclasses.dataclass(frozen=True)
class PlannedStage:
    """Both stages and steps count from 1. An `image_size` of None leaves images out."""

    number: int
    steps: range
    image_size: int | None
    batch_size: int

    def __str__(self) -> str:
        images = f"{self.image_size} pixels" if self.image_size else "no images"
        steps = f"steps {self.steps[0]} to {self.steps[-1]}"
        return f"Stage {self.number}: {steps}, {images}, batches of {self.batch_size}."


def plan(
    job: TrainJob, model_image_size: int | None, devices: int, epoch_size: Callable[[], float]
) -> list[PlannedStage]:
    """All the stages, whole. `epoch_size` counts an epoch's examples, if a stage needs that."""
    stages, done, size = [], 0, model_image_size
    for number, stage in enumerate(job.stages or [Stage(steps=job.steps)], 1):
        size = job.image_size_in(stage, size)
        batch_size = stage.batch_size or job.batch_size
        if batch_size % devices:
            name = f"the batch size of stage {number}" if stage.batch_size else "BATCH_SIZE"
            raise UdopError(f"{name} must be a multiple of the {devices} devices")
        count = stage.steps or math.ceil((stage.epochs or 0) * epoch_size() / batch_size)
        stages.append(PlannedStage(number, range(done + 1, done + count + 1), size, batch_size))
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
