"""A model in memory, with everything that it takes to use it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from udop_jax.documents.patches import check_image_size, patch_count
from udop_jax.errors import UdopError
from udop_jax.models.protocol import Weights
from udop_jax.models.udop.batch import Collator
from udop_jax.models.udop.config import UdopConfig, VisionDecoderConfig
from udop_jax.objectives.example import Lengths
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.objectives.record import TaskRecord, chosen_task
from udop_jax.text.vocabulary import Vocabulary

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Manifest:
    """`image_size` is None for a model that has never seen an image, which then ignores them."""

    architecture: UdopConfig
    image_size: int | None
    lengths: Lengths
    tasks: Mapping[str, TaskRecord] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_image_size(self.image_size)
        lengths = dataclasses.replace(self.lengths, patches=patch_count(self.image_size))
        object.__setattr__(self, "lengths", lengths)

    @property
    def collator(self) -> Collator:
        return Collator(self.image_size, self.architecture.dual)

    def with_vision_decoder(self, config: VisionDecoderConfig | None) -> Self:
        """Without one, the model no longer knows how to draw."""
        tasks = {
            name: task
            for name, task in self.tasks.items()
            if config or task.kind != ImageReconstruction.kind
        }
        architecture = dataclasses.replace(self.architecture, vision_decoder=config)
        return dataclasses.replace(self, architecture=architecture, tasks=tasks)

    def task(self, kind: str, name: str | None = None) -> TaskRecord:
        return chosen_task(self.tasks, kind, name)

    def resized(self, image_size: int | None, lengths: Mapping[Any, int]) -> Self:
        """For use at other sizes. None keeps the image size, and 0 leaves images out."""
        return dataclasses.replace(
            self,
            image_size=self.image_size if image_size is None else image_size or None,
            lengths=dataclasses.replace(self.lengths, **lengths),
        )

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "model_type": "udop", **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        if content["format_version"] > FORMAT_VERSION:
            raise UdopError(f"format version {content['format_version']} needs a newer udop-jax")
        return cls(
            UdopConfig.from_json(content["architecture"]),
            content["image_size"],
            Lengths(**content["lengths"]),
            {name: TaskRecord.from_json(task) for name, task in content["tasks"].items()},
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """One that came from T5 lacks the layout weights and the added tokens' embeddings."""

    manifest: Manifest
    vocabulary: Vocabulary
    weights: Weights = dataclasses.field(repr=False)
