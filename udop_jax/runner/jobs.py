"""What a run is asked to do. gin builds these; `gin/runs/` says which macro sets which field."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Ge, Interval, Le
from pydantic import AfterValidator, NonNegativeInt, PositiveInt

from udop_jax.inference.engine import MAX_BEAMS
from udop_jax.layers.mode import Mode
from udop_jax.models.udop.config import UdopConfig
from udop_jax.objectives.example import MAX_LENGTH
from udop_jax.runner.optimizer import AdamW
from udop_jax.runner.step import Loss, Share


def _local(folder: str) -> str:
    if not folder or "://" in folder:
        raise ValueError("expected a local folder")
    return str(Path(folder).expanduser())


_Folder = Annotated[str, AfterValidator(_local)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """Sizes that are not given are the model's own. An `image_size` of 0 leaves images out."""

    task: str
    task_module: str | None
    use_cached: bool
    feature_lengths: dict[Literal["inputs", "targets"], Annotated[int, Ge(1), Le(MAX_LENGTH)]]
    image_size: NonNegativeInt | None
    mode: Mode
    beams: Annotated[int, Ge(1), Le(MAX_BEAMS)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainJob(Job):
    model_dir: _Folder
    model: UdopConfig | None
    initial_checkpoint: str | None
    vocabulary: str | None
    vocabulary_pieces: PositiveInt
    split: str
    steps: PositiveInt
    batch_size: PositiveInt
    length_buckets: PositiveInt
    jitter: Annotated[float, Interval(ge=0, le=0.25)]
    seed: Annotated[int, Interval(ge=0, lt=2**31)]
    dropout_rate: Share
    loss: Loss
    optimizer: AdamW
    checkpoint_period: PositiveInt
    keep_checkpoints: PositiveInt
    eval_split: str | None
    eval_period: NonNegativeInt
    eval_steps: PositiveInt
    best_metric: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalJob(Job):
    checkpoint: str
    output_dir: _Folder
    split: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class InferJob(EvalJob):
    """A class of its own, so that gin can bind it apart from evaluation."""
