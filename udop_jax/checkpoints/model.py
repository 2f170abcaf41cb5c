"""A model in memory, with everything that it takes to use it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from udop_jax.documents.patches import check_image_size, patch_count
from udop_jax.errors import UdopError
from udop_jax.models.architectures import MODEL_TYPES, Architecture, collator, model_type
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.protocol import Collator, Weights
from udop_jax.models.udop.config import UdopConfig, VisionDecoderConfig
from udop_jax.objectives.example import Lengths
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.objectives.record import TaskRecord, chosen_task
from udop_jax.text.encoder_vocabulary import AnyVocabulary, EncoderVocabulary
from udop_jax.text.vocabulary import Vocabulary

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Manifest:
    """`image_size` is None for a model that has never seen an image, which then ignores them."""

    architecture: Architecture
    image_size: int | None
    lengths: Lengths
    tasks: Mapping[str, TaskRecord] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_image_size(self.image_size)
        lengths = dataclasses.replace(self.lengths, patches=patch_count(self.image_size))
        object.__setattr__(self, "lengths", lengths)
        config = self.architecture
        collator(config, self.image_size)  # Refuses a size that this kind of model cannot take.
        if isinstance(config, LayoutLMv3Config) and lengths.inputs > config.longest_input:
            raise UdopError(
                f"inputs of {lengths.inputs} tokens are beyond the model's table of positions, "
                f"which has room for {config.longest_input}; longer pages run as windows anyway"
            )

    @property
    def vocabulary_type(self) -> type[AnyVocabulary]:
        return EncoderVocabulary if isinstance(self.architecture, LayoutLMv3Config) else Vocabulary

    @property
    def collator(self) -> Collator:
        return collator(self.architecture, self.image_size)

    def with_vision_decoder(self, config: VisionDecoderConfig | None) -> Self:
        """Without one, the model no longer knows how to draw."""
        assert isinstance(self.architecture, UdopConfig)
        tasks = {
            name: task
            for name, task in self.tasks.items()
            if config or task.kind != ImageReconstruction.kind
        }
        architecture = dataclasses.replace(self.architecture, vision_decoder=config)
        return dataclasses.replace(self, architecture=architecture, tasks=tasks)

    def task(self, kind: str, name: str | None = None) -> TaskRecord:
        return chosen_task(self.tasks, kind, name)

    def task_for(self, name: str, kind: str) -> TaskRecord:
        """To be scored on a Task that it may not have been trained on."""
        return self.task(kind, name if name in self.tasks else None)

    def resized(self, image_size: int | None, lengths: Mapping[Any, int]) -> Self:
        """For use at other sizes. None keeps the image size, and 0 leaves images out."""
        return dataclasses.replace(
            self,
            image_size=self.image_size if image_size is None else image_size or None,
            lengths=dataclasses.replace(self.lengths, **lengths),
        )

    def to_json(self) -> dict[str, Any]:
        kind = model_type(self.architecture)
        return {"format_version": FORMAT_VERSION, "model_type": kind, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        if content["format_version"] > FORMAT_VERSION:
            raise UdopError(f"format version {content['format_version']} needs a newer udop-jax")
        return cls(
            MODEL_TYPES[content["model_type"]].from_json(content["architecture"]),
            content["image_size"],
            Lengths(**content["lengths"]),
            {name: TaskRecord.from_json(task) for name, task in content["tasks"].items()},
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """One that came from T5 lacks the layout weights and the added tokens' embeddings.

    The `vocabulary` is of the manifest's `vocabulary_type`.
    """

    manifest: Manifest
    vocabulary: Any
    weights: Weights = dataclasses.field(repr=False)
