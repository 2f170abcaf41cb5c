"""Opens a Hugging Face folder of LayoutLMv3, RoBERTa or XLM-R."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from udop_jax.checkpoints.layoutlmv3_names import pairs
from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.checkpoints.tensors import MANIFEST_KEY, check_shapes, read_file, read_tensors
from udop_jax.checkpoints.torch_names import from_torch
from udop_jax.documents.patches import PATCH_SIZE
from udop_jax.errors import UdopError, reading
from udop_jax.layers.distances import BUCKETS
from udop_jax.models.layoutlmv3 import embeddings
from udop_jax.models.layoutlmv3.config import IMAGE_SIZE, LAYOUT_ROWS, LayoutLMv3Config
from udop_jax.models.layoutlmv3.heads import FEWEST_TAGS_FOR_TWO_LAYERS
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.choosing import Classification
from udop_jax.objectives.encoder.heads import CLASSES, Head, their_label_names
from udop_jax.objectives.example import Lengths
from udop_jax.objectives.record import TaskRecord
from udop_jax.objectives.tagging import Tagging
from udop_jax.text.hugging_face import load_encoder_vocabulary

MODEL_TYPES = ("layoutlmv3", "roberta", "xlm-roberta")
HEADS_FILE = "other_heads.safetensors"
"""Holds the heads for which transformers' class has no place, under our own names."""

DIMENSIONS = {
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
    "layers": "num_hidden_layers",
    "positions": "max_position_embeddings",
    "epsilon": "layer_norm_eps",
    "vocabulary_size": "vocab_size",
}
FIXED_SETTINGS = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "max_2d_position_embeddings": LAYOUT_ROWS,
    "rel_pos_bins": BUCKETS,
    "max_rel_pos": embeddings.SEQUENCE_LIMIT,
    "rel_2d_pos_bins": embeddings.PAGE_BUCKETS,
    "max_rel_2d_pos": embeddings.PAGE_LIMIT,
    "input_size": IMAGE_SIZE,
    "patch_size": PATCH_SIZE,
    "text_embed": True,
}


def with_one_head(config: LayoutLMv3Config) -> LayoutLMv3Config:
    """Each of transformers' classes has one, and none has those of pretraining."""
    others = [name for name in CLASSES if getattr(config, name)][1:]
    dropped: dict[str, Any] = {
        name: False if name == "answers_questions" else None for name in others
    }
    return dataclasses.replace(
        config, pretrains=False, image_codes=None, image_tokenizer=None, **dropped
    )


def head_of(own: Manifest) -> Head:
    return Head.of(vars(own.architecture), own.tasks.values())


def manifest(config: dict[str, Any]) -> Manifest:
    exported = Manifest.from_json(config[MANIFEST_KEY]) if MANIFEST_KEY in config else None
    if exported and head_of(exported).is_that_of(config):
        return exported
    is_layoutlmv3 = config["model_type"] == "layoutlmv3"
    fixed = FIXED_SETTINGS | {
        "has_relative_attention_bias": True,
        "has_spatial_attention_bias": True,
    }
    for name, value in fixed.items():
        if config.get(name) not in (None, value):
            raise UdopError(f"{name} is {config[name]}, but the released models have {value}")
    sizes = {ours: config[theirs] for ours, theirs in DIMENSIONS.items()}
    heads, tasks = _head(config)
    architecture = LayoutLMv3Config(
        **sizes,
        coordinate_size=config.get("coordinate_size", round(sizes["width"] / 6)),
        layout=is_layoutlmv3,
        image=is_layoutlmv3 and config.get("visual_embed", True),
        first_position=config["pad_token_id"] + 1,
        **heads,
    )
    lengths = exported.lengths if exported else Lengths(inputs=min(architecture.longest_input, 512))
    return Manifest(architecture, IMAGE_SIZE if architecture.image else None, lengths, tasks)


def _head(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, TaskRecord]]:
    classes, names = config.get("architectures") or (), their_label_names(config)
    if CLASSES["tags"] in classes:
        labels = tuple(dict.fromkeys(map(_label_of, (own for own in names if own != "O"))))
        return {"tags": 1 + 2 * len(labels)}, {"tagging": TaskRecord(Tagging.kind, "", labels)}
    if CLASSES["classes"] in classes:
        record = TaskRecord(Classification.kind, "", tuple(names))
        return {"classes": len(names)}, {"classification": record}
    if CLASSES["answers_questions"] in classes:
        return {"answers_questions": True}, {"questions": TaskRecord(Answering.kind, "")}
    return {}, {}


def _label_of(tag: str) -> str:
    return tag[2:] if tag[:2] in ("B-", "I-") else tag


def model(folder: Path, config: dict[str, Any], own: Manifest) -> Model:
    """From a RoBERTa, the result has only the weights that it has."""
    tensors, vocabulary = read_tensors(folder), load_encoder_vocabulary(folder)
    architecture = own.architecture
    assert isinstance(architecture, LayoutLMv3Config)
    with reading(folder, "a model's weights"):
        word = "embeddings.word_embeddings.weight"
        prefix = next((name.removesuffix(word) for name in tensors if name.endswith(word)), "")
        if any(x.any() for name, x in tensors.items() if ".x_position_embeddings." in name):
            # A text-only model is exported with zeros there, which PyTorch may have trained.
            architecture = dataclasses.replace(architecture, layout=True)
        is_ours = MANIFEST_KEY in config and own == Manifest.from_json(config[MANIFEST_KEY])
        read = dataclasses.replace(with_one_head(architecture), pretrains="lm_head.bias" in tensors)
        is_foreign_tagger = read.tags and not is_ours
        if is_foreign_tagger:
            read = dataclasses.replace(read, tags=len(their_label_names(config)))
        weights = from_torch(tensors, pairs(read, prefix))
        if is_foreign_tagger:
            weights["tag_head"] = _in_our_order(weights["tag_head"], config, own)
        if is_ours and (folder / HEADS_FILE).exists():
            weights |= traverse_util.unflatten_dict(read_file(folder / HEADS_FILE), sep="/")
        else:
            architecture = dataclasses.replace(
                with_one_head(architecture), pretrains=read.pretrains
            )
        if len(vocabulary) != architecture.vocabulary_size:  # A table may have rows to spare.
            architecture = dataclasses.replace(architecture, vocabulary_size=len(vocabulary))
            weights["token_embedding"] = weights["token_embedding"][: len(vocabulary)]
            if "text_head" in weights:
                weights["text_head"]["bias"] = weights["text_head"]["bias"][: len(vocabulary)]
        check_shapes(weights, architecture)
    return Model(dataclasses.replace(own, architecture=architecture), vocabulary, weights)


def _in_our_order(head: dict[str, Any], config: dict[str, Any], own: Manifest) -> dict[str, Any]:
    """A tag that the model lacks is never chosen. A label without `B-` or `I-` counts as `I-`."""
    names = [
        tag if tag[:2] in ("O", "B-", "I-") else f"I-{tag}" for tag in their_label_names(config)
    ]
    tags = Tagging(own.task(Tagging.kind).labels).tags
    if ("hidden" in head) != (len(tags) >= FEWEST_TAGS_FOR_TWO_LAYERS):
        raise UdopError("its tags are not in pairs of B- and I-, and its head cannot be refitted")
    rows = [names.index(tag) if tag in names else len(names) for tag in tags]
    kernel, bias = head["output"]["kernel"], head["output"]["bias"]
    never = np.float32(-1e4)
    output = {
        "kernel": np.pad(kernel, [(0, 0), (0, 1)])[:, rows],
        "bias": np.append(bias, never)[rows],
    }
    return head | {"output": output}
