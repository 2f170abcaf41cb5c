"""A run decides which parts its model has: those that its Tasks and its images will train.

Any other would only fall out of step with the encoder.
"""

import dataclasses
from typing import Any

from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.errors import UdopError
from udop_jax.models.architectures import Architecture
from udop_jax.models.image_tokenizer import DalleConfig, ImageTokenizerConfig
from udop_jax.models.layoutlmv3.config import INHERITED, LayoutLMv3Config
from udop_jax.models.udop.config import UdopConfig, VisionDecoderConfig
from udop_jax.objectives.encoder import adapted
from udop_jax.objectives.encoder.heads import HEADS, label_names
from udop_jax.objectives.encoder.pretraining import Pretraining
from udop_jax.objectives.pictures import PageImages
from udop_jax.objectives.record import TaskRecord
from udop_jax.runner import image_codes, registry
from udop_jax.runner.jobs import TrainJob
from udop_jax.text.encoder_vocabulary import AnyVocabulary, EncoderVocabulary

NO_MODEL = "no model: add --gin_file=models/small.gin, or set INITIAL_CHECKPOINT_PATH"

_HEAD_PARTS = {"tags": "tag_head", "classes": "class_head"}


def fitted(job: TrainJob, source: Architecture | None, vocabulary: AnyVocabulary) -> Architecture:
    """`source` is that of the model that the run starts from."""
    config = job.model or source
    tasks = registry.tasks(job.task, job.sees_images)
    objectives = [task.objective for task in tasks if isinstance(task, registry.HasDocuments)]
    is_tokenizer = isinstance(config, ImageTokenizerConfig)
    if any(isinstance(own, PageImages) != is_tokenizer for own in objectives):
        raise UdopError(
            "NAME_images is the one Task of models/image_tokenizer.gin, and of no other"
        )
    for objective in objectives:
        adapted(objective, vocabulary)  # Fails now if this kind of model cannot learn it.
    match config:
        case UdopConfig():
            draws = any(map(registry.needs_images, tasks))
            own = (config.vision_decoder or VisionDecoderConfig()) if draws else None
            return dataclasses.replace(config, vocabulary_size=len(vocabulary), vision_decoder=own)
        case LayoutLMv3Config():
            assert isinstance(vocabulary, EncoderVocabulary)
            settings = {name: getattr(source, name, getattr(config, name)) for name in INHERITED}
            settings["first_position"] = vocabulary.special("padding") + 1  # As in transformers.
            settings |= _heads(job) | _pretraining_heads(job, objectives)
            return dataclasses.replace(
                config, vocabulary_size=len(vocabulary), image=job.sees_images, **settings
            )
        case ImageTokenizerConfig():
            return config
        case DalleConfig():
            raise UdopError("DALL-E's encoder cannot be trained; give it as IMAGE_TOKENIZER")
    raise UdopError(NO_MODEL)


def _outputs(records: dict[str, TaskRecord], head: str) -> set[tuple[str, ...]]:
    return {tuple(label_names(own)) for own in records.values() if HEADS.get(own.kind) == head}


def _heads(job: TrainJob) -> dict[str, Any]:
    records = registry.records(job.task, job.sees_images)
    heads: dict[str, Any] = {"answers_questions": bool(_outputs(records, "answers_questions"))}
    for head in _HEAD_PARTS:
        if len(outputs := _outputs(records, head)) > 1:
            raise UdopError(f"LayoutLMv3 has one head for {head}, but the Tasks' {head} differ")
        heads[head] = len(outputs.pop()) if outputs else None
    return heads


def _pretraining_heads(job: TrainJob, objectives: list[Any]) -> dict[str, Any]:
    own = [each for each in objectives if isinstance(each, Pretraining)]
    codes = digest = None
    if job.sees_images and any(each.image_rate for each in own):
        if job.image_tokenizer is None:
            raise UdopError(
                "masked image modelling needs --gin.IMAGE_TOKENIZER; "
                "train one with experiments/image_tokenizer.gin, or give --gin.IMAGE_SIZE=0"
            )
        if job.jitter:
            raise UdopError(
                "JITTER would move the patches away from their image codes; set it to 0"
            )
        codes, digest = image_codes.identity(job.image_tokenizer)
    return {"pretrains": bool(own), "image_codes": codes, "image_tokenizer": digest}


def without_stale_heads(source: Model, config: Architecture, job: TrainJob) -> Model:
    """A head whose outputs stood for other labels, or other codes, starts afresh."""
    before, records = source.manifest.architecture, registry.records(job.task, job.sees_images)
    if not (isinstance(before, LayoutLMv3Config) and isinstance(config, LayoutLMv3Config)):
        return source
    stale = ["image_head"] * (config.image_tokenizer not in (None, before.image_tokenizer)) + [
        part
        for head, part in _HEAD_PARTS.items()
        if _outputs(records, head) not in (set(), _outputs(dict(source.manifest.tasks), head))
    ]
    weights = {part: own for part, own in source.weights.items() if part not in stale}
    return dataclasses.replace(source, weights=weights)


def tasks_after(manifest: Manifest, job: TrainJob) -> dict[str, TaskRecord]:
    """UDOP keeps those of an earlier model, but for the kinds that it now learns anew."""
    records = registry.records(job.task, job.sees_images)
    if not isinstance(manifest.architecture, UdopConfig):
        return records
    kinds = {record.kind for record in records.values()}
    earlier = manifest.with_vision_decoder(manifest.architecture.vision_decoder).tasks
    return records | {name: task for name, task in earlier.items() if task.kind not in kinds}
