"""What a run is asked to do. gin builds these; `gin/runs/` says which macro sets which field."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Annotated, Literal

from annotated_types import Ge, Interval, Le, MinLen
from pydantic import (
    AfterValidator,
    ConfigDict,
    FiniteFloat,
    InstanceOf,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    with_config,
)

from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE, check_image_size
from udop_jax.folders import location
from udop_jax.inference.engine import MAX_BEAMS
from udop_jax.layers.mode import Mode, check_choices
from udop_jax.layers.placement import Placement
from udop_jax.models.image_tokenizer import ImageTokenizerConfig
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.udop.config import UdopConfig
from udop_jax.objectives.example import MAX_LENGTH
from udop_jax.runner.chips import Chip
from udop_jax.runner.optimizer import AdamW, Share
from udop_jax.runner.partitioning import PjitPartitioner
from udop_jax.runner.step import Loss


def _folder(path: str) -> str:
    if not path or ("://" in path and not re.match(r"gs://\w", path)):
        raise ValueError("expected a local folder, or one on gs://")
    return str(location(path))


_Folder = Annotated[str, AfterValidator(_folder)]
_Length = Annotated[int, Ge(1), Le(MAX_LENGTH)]
_Seed = Annotated[int, Interval(ge=0, lt=2**31)]

TaskChoice = str | Annotated[dict[str, Annotated[FiniteFloat, Ge(0)]], MinLen(1)]
"""The name of a Task or Mixture, or several names with their rates."""


@with_config(ConfigDict(extra="forbid"))
@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """A part of a curriculum. The sizes that it does not give are the job's."""

    image_size: NonNegativeInt | None = None
    batch_size: PositiveInt | None = None
    microbatch_size: PositiveInt | None = None
    remat: str | None = None
    steps: PositiveInt | None = None
    epochs: Annotated[FiniteFloat, Interval(gt=0)] | None = None

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("each stage needs either 'steps' or 'epochs'")
        check_image_size(self.image_size or None)
        check_choices(remat=self.remat or "none")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """Sizes that are not given are the model's own. An `image_size` of 0 leaves images out."""

    task: TaskChoice
    task_module: str | None
    use_cached: bool
    feature_lengths: dict[Literal["inputs", "targets", "characters"], _Length]
    image_size: NonNegativeInt | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ModelJob(Job):
    dtype: str
    attention: str
    partitioner: PjitPartitioner
    beams: Annotated[int, Ge(1), Le(MAX_BEAMS)]
    image_tokenizer: str | None

    def __post_init__(self) -> None:
        check_choices(dtype=self.dtype, attention=self.attention)

    def mode(self, placement: Placement, chip: Chip | None = None) -> Mode:
        """For the devices at hand, or for a `chip` that they stand in for."""
        if chip is None:
            return Mode(self.dtype, self.attention, placement=placement)
        dtype = chip.dtype if self.dtype == "auto" else self.dtype
        return Mode(dtype, self.attention, platform=chip.platform, placement=placement)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _DataJob(Job):
    """What a model is shown in training."""

    model: (
        InstanceOf[UdopConfig]
        | InstanceOf[LayoutLMv3Config]
        | InstanceOf[ImageTokenizerConfig]
        | None
    )
    initial_checkpoint: str | None
    vocabulary: str | None
    vocabulary_pieces: PositiveInt
    split: str
    stages: list[Stage]
    jitter: Annotated[float, Interval(ge=0, le=0.25)]

    def image_size_in(self, stage: Stage | None, so_far: int | None) -> int | None:
        """`so_far` is the size that the model saw last. None leaves images out."""
        sizes = (stage and stage.image_size, self.image_size, so_far, DEFAULT_IMAGE_SIZE)
        size = next(size for size in sizes if size is not None) or None
        check_image_size(size)
        return size

    @property
    def sees_images(self) -> bool:
        stages: Sequence[Stage | None] = self.stages or [None]
        return any(self.image_size_in(stage, None) for stage in stages)


@dataclasses.dataclass(frozen=True, kw_only=True)
class InspectJob(_DataJob):
    """Shows what a training job with the same settings would start on."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainJob(_DataJob, _ModelJob):
    """Beside `stages`, `steps` stops the run early."""

    model_dir: _Folder
    vision_checkpoint: str | None
    seed: _Seed
    steps: PositiveInt | None
    batch_size: PositiveInt
    microbatch_size: PositiveInt | None
    remat: str
    peak_tflops: PositiveFloat | None
    length_buckets: PositiveInt
    data_readers: PositiveInt | Literal["devices"]
    dropout_rate: Share
    loss: Loss
    optimizer: AdamW
    checkpoint_period: PositiveInt
    keep_checkpoints: PositiveInt
    eval_split: str | None
    eval_period: NonNegativeInt
    eval_steps: PositiveInt
    best_metric: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choices(remat=self.remat)
        if not (self.steps or self.stages):
            raise ValueError("TRAIN_STEPS is not set; give --gin.TRAIN_STEPS=..., or STAGES")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalJob(_ModelJob):
    checkpoint: str | Annotated[list[str], MinLen(1)]
    output_dir: _Folder
    split: str | None

    @property
    def checkpoints(self) -> list[str]:
        return [self.checkpoint] if isinstance(self.checkpoint, str) else self.checkpoint


@dataclasses.dataclass(frozen=True, kw_only=True)
class InferJob(EvalJob):
    """`submission` names a benchmark whose format is written too."""

    submission: Literal["due", "docvqa"] | None
