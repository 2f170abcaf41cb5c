"""Opens a Hugging Face folder of UDOP or T5."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
from flax import traverse_util

from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.checkpoints.tensors import MANIFEST_KEY, check_shapes, read_file, read_tensors
from udop_jax.checkpoints.torch_names import from_torch
from udop_jax.checkpoints.udop_names import pairs
from udop_jax.documents.labels import RVL_CDIP_CLASSES
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE, PATCH_SIZE
from udop_jax.errors import UdopError, reading
from udop_jax.layers.distances import BUCKETS
from udop_jax.layers.norms import NORM_EPSILON
from udop_jax.models.protocol import Weights
from udop_jax.models.udop.batch import CELLS
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.udop.encoder import SEQUENCE_LIMIT
from udop_jax.objectives.example import Lengths
from udop_jax.objectives.record import TaskRecord
from udop_jax.text.hugging_face import load_vocabulary
from udop_jax.text.vocabulary import SENTINELS

MODEL_TYPES = ("udop", "t5")
VISION_DECODER_FILE = "vision_decoder.safetensors"
"""Holds the part for which transformers has no place, under our own names."""

DIMENSIONS = {
    "width": "d_model",
    "heads": "num_heads",
    "head_size": "d_kv",
    "feed_forward": "d_ff",
    "encoder_layers": "num_layers",
    "decoder_layers": "num_decoder_layers",
}
FIXED_SETTINGS = {
    "feed_forward_proj": "relu",
    "tie_word_embeddings": True,
    "layer_norm_epsilon": NORM_EPSILON,
    "relative_attention_num_buckets": BUCKETS,
    "relative_attention_max_distance": SEQUENCE_LIMIT,
    "relative_bias_args": [{"type": "1d"}, {"type": "horizontal"}, {"type": "vertical"}],
    "max_2d_position_embeddings": CELLS,
    "patch_size": PATCH_SIZE,
}
_AUTHORS_LENGTHS = Lengths(inputs=1024, targets=512)
_AUTHORS_PROMPTS = {
    "joint_text_layout": "joint text and layout reconstruction.",
    "layout_modeling": "layout modeling.",
    "text_recognition": "visual text recognition.",
    "classification": "document classification.",
    "questions": "question answering on DocVQA.",
}


def model(folder: Path, config: dict[str, Any], manifest: Manifest) -> Model:
    """From T5, the result has only the weights that T5 has."""
    if not (folder / VISION_DECODER_FILE).exists():
        manifest = manifest.with_vision_decoder(None)
    assert isinstance(manifest.architecture, UdopConfig)
    vocabulary = load_vocabulary(str(folder))
    architecture = dataclasses.replace(manifest.architecture, vocabulary_size=len(vocabulary))
    tensors = read_tensors(folder)
    with reading(folder, "a model's weights"):
        weights = from_torch(tensors, pairs(architecture))
        if config["model_type"] == "t5":
            # T5's sentinels have the same ids as ours. The rows after them were never trained.
            known = vocabulary.piece_count + SENTINELS
            weights["token_embedding"] = weights["token_embedding"][:known]
        else:
            if architecture.vision_decoder:
                own = read_file(folder / VISION_DECODER_FILE)
                weights["vision_decoder"] = traverse_util.unflatten_dict(own, sep="/")
            check_shapes(weights, dataclasses.replace(architecture, paper_variant=False))
            if manifest.architecture.paper_variant:
                architecture, weights = _without_zero_extras(architecture, weights)
    return Model(dataclasses.replace(manifest, architecture=architecture), vocabulary, weights)


def manifest(config: dict[str, Any]) -> Manifest:
    for name, value in FIXED_SETTINGS.items():
        if config.get(name) not in (None, value):
            raise UdopError(f"{name} is {config[name]}, but UDOP, like the first T5, has {value}")
    sizes: dict[str, Any] = {ours: config.get(theirs) for ours, theirs in DIMENSIONS.items()}
    sizes["decoder_layers"] = sizes["decoder_layers"] or sizes["encoder_layers"]
    sizes["vision_decoder"] = None
    if MANIFEST_KEY in config:
        own = Manifest.from_json(config[MANIFEST_KEY])
        return dataclasses.replace(own, image_size=own.image_size and config["image_size"])
    if config["model_type"] == "t5":
        return Manifest(UdopConfig(**sizes), None, _AUTHORS_LENGTHS)
    tasks = {
        kind: TaskRecord(kind, prompt, RVL_CDIP_CLASSES if kind == "classification" else ())
        for kind, prompt in _AUTHORS_PROMPTS.items()
    }
    return Manifest(
        UdopConfig(**sizes), config.get("image_size", DEFAULT_IMAGE_SIZE), _AUTHORS_LENGTHS, tasks
    )


def _without_zero_extras(architecture: UdopConfig, weights: Weights) -> tuple[UdopConfig, Weights]:
    """The paper's variant is exported with zeros for what it lacks, unless trained since."""
    encoder = dict(weights["encoder"])
    extras = [encoder.pop("sequence_bias"), encoder.pop("cell_embedding")]
    if any(weight.any() for weight in jax.tree.leaves(extras)):
        return dataclasses.replace(architecture, paper_variant=False), weights
    return architecture, weights | {"encoder": encoder}
